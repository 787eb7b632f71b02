"""A run's results in a few plain lines, and what in them deserves a warning."""

from collections.abc import Iterator, Mapping
from typing import Any

from tiercel.evaluate.retrieval_metrics import K

Results = Mapping[str, Any]
_NDCG = f"ndcg@{K}"
_WITHIN = {"gauc": "auc within a user", "request_ndcg": "ndcg within a request"}
# From this AUC, or this share of the variance, one feature alone is taken to give the label away.
GIVES_AWAY = 0.95
_NOVELTY = {"repeats": "repeats", "new": "new items"}


def summary_lines(metrics: Results) -> Iterator[str]:
    """What is printed when training ends, from the content of metrics.json."""
    split, result = _judged(metrics, "retrieval")
    if result.get("users"):
        sampled = f" drawn from {result['sampled_from']:,}" if "sampled_from" in result else ""
        yield f"Retrieval on {split}, {result['users']:,} users{sampled}, against the whole catalogue:"
        yield from _list_table(result)
        yield "  " + "; ".join(
            f"{own['users']:,} {name} users: ndcg {own[_NDCG]:.4f}" for name, own in result["by_user"].items()
        )
        for name, own in result.get("by_novelty", {}).items():
            rivals = {rival: figures["by_novelty"][name][_NDCG] for rival, figures in result["baselines"].items()}
            best = max(rivals, key=rivals.__getitem__)
            yield (
                f"  {_NOVELTY[name]} alone, {own['users']:,} users: ndcg {own[_NDCG]:.4f}; "
                f"{best.replace('_', ' ')} {rivals[best]:.4f}"
            )
        yield f"  {result['chosen_cold_items']:,} of {result['chosen_items']:,} chosen items had no earlier event"
        if result["users_with_nothing_new"]:
            yield f"  {result['users_with_nothing_new']:,} more users chose only items that they had seen"
        if blend := metrics["retrieval"].get("blend"):
            dropped = f"; no help from {', '.join(blend['dropped'])}" if blend["dropped"] else ""
            yield f"  lists come from {', '.join(blend['weights'])}{dropped}".replace("_", " ")
        rerank = metrics["retrieval"].get("rerank", {})
        for title, own in {"reranking": rerank, "reranking in a given context": rerank.get("with_context")}.items():
            if own:
                figures = f"valid ndcg {own['valid_with']:.4f} with, {own['valid_without']:.4f} without"
                yield f"  {title} is {'on' if own['weight'] else 'off'}: {figures}"
    split, result = _judged(metrics.get("retrieval", {}), "together")
    if result.get("users"):
        yield f"Completing {result['users']:,} baskets of {split}:"
        yield from _list_table(result)
    split, result = _judged(metrics, "ranking")
    if result:
        yield f"Ranking on {split}, {result['rows']:,} rows{_of_candidates(metrics)}:"
        for name, own in result.get("labels", {"": result}).items():
            yield f"  {name + ': ' if name else ''}{_label_line(own)}"
            if within := [f"{words} {own[key]:.4f}" for key, words in _WITHIN.items() if key in own]:
                yield f"    {', '.join(within)}"
            if "network" in own:
                yield f"    the network alone: {_brief(own['network'])}"
            for rival, figures in own["baselines"].items():
                lead = f"; {_lead(figures)}: {figures['verdict']}" if "verdict" in figures else ""
                yield f"    {_baseline_name(rival, figures, metrics)}: {_brief(figures)}{lead}"
        for name, own in result.get("by_user", {}).items():
            yield f"  {name} users, {own['rows']:,} of the rows: {_label_line(own)}"
        if tried := metrics["ranking"].get("automatic_aggregates"):
            yield f"  recent counts and rates are {'on' if tried['kept'] else 'off, as they gained too little'}"


def shortfalls(metrics: Results) -> Iterator[str]:
    """A warning for each baseline that a model does not beat, and each result that could not be judged."""
    for section in ("retrieval", "ranking"):
        if not _judged(metrics, section)[1].get("held_out", True):
            yield f"Validation chose the settings of {section}, so its figures flatter it. Raise `split.test`."
    split, result = _judged(metrics, "retrieval")
    if result and not result["users"]:
        yield f"No {split} user chose a new item, so retrieval could not be judged. See `retrieval.include_seen`."
    yield from _list_shortfalls("Retrieval", split, result)
    yield from _list_shortfalls("Completing baskets", *_judged(metrics.get("retrieval", {}), "together"))
    split, result = _judged(metrics, "ranking")
    for name, own in metrics.get("ranking", {}).get("features", {}).items():
        if own["alone"] >= GIVES_AWAY:
            figure = (
                f"explains {own['alone']:.0%} of the variance"
                if "rmse" in result
                else f"has an AUC of {own['alone']:.3f}"
            )
            yield (
                f"The feature {name!r} alone {figure}, so it nearly gives the label away. "
                "If it is known only after the event, remove it: the ranker's figures then mean nothing."
            )
    for name, own in result.get("labels", {"the label": result} if result else {}).items():
        error = "rmse" if "rmse" in own else "log_loss"
        if own[error] >= own[f"baseline_{error}"]:
            yield f"Ranking does not beat a constant guess at {name} on {split}."
        if error == "log_loss" and own["auc"] is None:
            yield f"The {split} rows have one class of {name}, so there is no AUC."
        for rival, figures in own["baselines"].items():
            if figures.get("verdict", "better") != "better":
                how = "is worse than" if figures["verdict"] == "worse" else "does not clearly beat"
                yield f"Ranking {how} {rival.replace('_', ' ')} at {name} on {split}: {_lead(figures)}."


def _list_table(result: Results) -> Iterator[str]:
    names = [f"{measure}@{K}" for measure in ("ndcg", "recall", "mrr", "hit_rate", "coverage")]
    yield " " * 21 + "".join(f"{name:>13}" for name in names) + "   95% interval of ndcg"
    for system, own in {"Tiercel": result, **result["baselines"]}.items():
        figures = "".join(f"{own[name]:13.4f}" for name in names)
        yield f"  {system.replace('_', ' '):19}{figures}   {_span(own['intervals'][_NDCG])}"


def _list_shortfalls(subject: str, split: str, result: Results) -> Iterator[str]:
    for name, baseline in result.get("baselines", {}).items():
        if baseline["verdict"] != "better":
            how = "is worse than" if baseline["verdict"] == "worse" else "does not clearly beat"
            yield (
                f"{subject} {how} {name.replace('_', ' ')} on {split}: its lead in {_NDCG} is "
                f"{baseline['lead']:+.4f} (95% interval {_span(baseline['lead_interval'])})."
            )


def _of_candidates(metrics: Results) -> str:
    return " of chosen and passed-over candidates" if "learns_from" in metrics["ranking"] else ""


def _judged(metrics: Results, section: str) -> tuple[str, Results]:
    results = metrics.get(section, {})
    split = "test" if "test" in results else "valid"
    return split, results.get(split, {})


def _label_line(result: Results) -> str:
    if "rmse" in result:
        return f"rmse {result['rmse']:.4f} (a constant guess: {result['baseline_rmse']:.4f}), mae {result['mae']:.4f}"
    auc = "" if result["auc"] is None else f"auc {result['auc']:.4f} ({_span(result['auc_interval'])}), "
    return (
        f"{auc}log loss {result['log_loss']:.4f} (a constant guess: {result['baseline_log_loss']:.4f}), "
        f"calibration error {result['calibration_error']:.4f}"
    )


def _brief(figures: Results) -> str:
    names = [name for name in ("auc", "log_loss", "rmse") if figures.get(name) is not None]
    return ", ".join(f"{name.replace('_', ' ')} {figures[name]:.4f}" for name in names)


def _baseline_name(name: str, figures: Results, metrics: Results) -> str:
    is_sampled = figures["training_rows"] < metrics["rows"]["train"] and not _of_candidates(metrics)
    return name.replace("_", " ") + (f" on a sample of {figures['training_rows']:,} rows" if is_sampled else "")


def _lead(baseline: Results) -> str:
    measure, interval = "rmse" if "rmse" in baseline else "auc", _span(baseline["lead_interval"])
    return f"the model's lead in {measure} is {baseline['lead']:+.4f} (95% interval {interval})"


def _span(interval: list[float]) -> str:
    return f"{interval[0]:.4f} to {interval[1]:.4f}"
