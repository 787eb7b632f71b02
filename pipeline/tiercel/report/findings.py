"""What metrics.json says, as verdicts and charts."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from tiercel.report.charts import Chart, Line, line_chart

Figures = dict[str, Any]
SPLIT_NAMES = {"test": "test", "valid": "validation"}


@dataclass(frozen=True)
class Verdict:
    """How a model did, in words."""

    tone: Literal["good", "unclear", "bad"]
    headline: str
    detail: str


@dataclass(frozen=True)
class Judged:
    """One result, on the last split that has any."""

    name: str  # the label, where there are several
    split: str
    figures: Figures
    verdict: Verdict

    @property
    def systems(self) -> list[tuple[str, str, Figures]]:
        """The model and each baseline: name, style and figures."""
        systems = [("model", "model", self.figures)]
        for number, (name, figures) in enumerate(self.figures.get("baselines", {}).items()):
            systems.append((_spoken(name), f"baseline-{number % 4}", figures))
        return systems


def judge_retrieval(section: Figures, subject: str = "Retrieval") -> Judged | None:
    """From the `retrieval` section of metrics.json, or its `together`. None if no user was judged."""
    split = next((split for split in SPLIT_NAMES if section.get(split, {}).get("users")), None)
    if split is None:
        return None
    return _judged("", split, section[split], _retrieval_verdict(section[split], subject))


def judge_ranking(section: Figures) -> list[Judged]:
    """One for each label, from the `ranking` section of metrics.json."""
    split = next((split for split in SPLIT_NAMES if section.get(split, {}).get("rows")), None)
    if split is None:
        return []
    first, *others = section[split].get("labels") or [""]
    labels = {first: section[split]} | {name: section[split]["labels"][name] for name in others}
    return [_judged(name, split, figures, _ranking_verdict(figures)) for name, figures in labels.items()]


def learning_charts(name: str, section: Figures) -> list[Chart]:
    """A model's validation score and training loss, by epoch."""
    epochs, best = section.get("epochs", []), section.get("best_epoch")
    monitor = (section.get("monitor") or "score").removeprefix("valid ").replace("ndcg", "NDCG")
    charts = []
    for key, title in (("valid", f"validation {monitor}"), ("loss", "training loss")):
        points = [(epoch["epoch"], epoch.get(key)) for epoch in epochs]
        mark = next((point for point in points if point[0] == best), None)
        charts.append(line_chart(f"{name}: {title}", "epoch", [Line("", "model", points)], mark=mark, whole_x=True))
    return [chart for chart in charts if chart]


def quality_charts(retrieval: Judged | None, ranking: list[Judged]) -> list[Chart]:
    """Recall against k, and each label's ROC and calibration curves."""
    charts = []
    if retrieval:
        lines = [
            Line(name, style, [(int(k), recall) for k, recall in figures["recall_at"].items()])
            for name, style, figures in retrieval.systems
        ]
        charts.append(line_chart("Recall against k", "k, the length of the list", lines, whole_x=True))
    for label in ranking:
        suffix = label.name and f" of {label.name}"
        if roc := label.figures.get("roc"):
            lines = [Line("model", "model", roc), Line("chance", "guide", [(0, 0), (1, 1)])]
            charts.append(line_chart(f"ROC{suffix}: true positive rate", "false positive rate", lines))
        points = [(part["predicted"], part["observed"]) for part in label.figures.get("calibration", [])]
        if points:
            ends = [(end, end) for end in (min(map(min, points)), max(map(max, points)))]
            lines = [Line("model", "model", points), Line("perfect", "guide", ends)]
            charts.append(line_chart(f"Calibration{suffix}: observed rate", "predicted rate", lines))
    return [chart for chart in charts if chart]


def _retrieval_verdict(figures: Figures, subject: str) -> Verdict:
    baselines, own = figures.get("baselines", {}), figures["ndcg@10"]
    if not baselines:
        return Verdict("unclear", f"{subject} has no baseline", f"NDCG@10 is {own:.4f}.")
    # The model beats the baselines only if it beats each, so the verdict is that of the least favourable.
    order = ("worse", "unclear", "better")
    name, rival = min(baselines.items(), key=lambda pair: (order.index(pair[1]["verdict"]), pair[1]["lead"]))
    name, (low, high) = _spoken(name), rival["lead_interval"]
    detail = (
        f"NDCG@10 is {own:.4f} against {rival['ndcg@10']:.4f} for {name}: a difference of {rival['lead']:+.4f}, "
        f"with a 95% interval from {low:+.4f} to {high:+.4f}."
    )
    margin = f" by {abs(rival['lead']) / rival['ndcg@10']:,.0%}" if rival["ndcg@10"] else ""
    if rival["verdict"] == "better":
        return Verdict("good", f"{subject} beats the best baseline{margin}", detail)
    if rival["verdict"] == "worse":
        return Verdict("bad", f"{subject} loses to {name}{margin}", detail)
    return Verdict("unclear", f"{subject} does not clearly beat {name}", detail)


def _ranking_verdict(figures: Figures) -> Verdict:
    """A ranker has to beat a constant guess first, and then the regression."""
    verdict = _against_a_constant(figures)
    for name, rival in figures.get("baselines", {}).items():
        if "verdict" in rival:
            second = _against_a_regression(figures, _spoken(name), rival)
            deciding = second if verdict.tone == "good" else verdict
            verdict = replace(deciding, detail=f"{verdict.detail} {second.detail}")
    return verdict


def _judged(name: str, split: str, figures: Figures, verdict: Verdict) -> Judged:
    """Figures that chose the model's settings cannot show that it is good."""
    if not figures.get("held_out", True):
        tone = "unclear" if verdict.tone == "good" else verdict.tone
        verdict = Verdict(
            tone, verdict.headline, f"{verdict.detail} These rows also chose its settings, so the figures flatter it."
        )
    return Judged(name, SPLIT_NAMES[split], figures, verdict)


def _against_a_regression(figures: Figures, name: str, rival: Figures) -> Verdict:
    measure, (low, high) = "rmse" if "rmse" in figures else "auc", rival["lead_interval"]
    detail = (
        f"{name.capitalize()} has {rival[measure]:.4f}: the ranker's lead is {rival['lead']:+.4f}, "
        f"with a 95% interval from {low:+.4f} to {high:+.4f}."
    )
    both = f"{measure.upper()} {figures[measure]:.3f} against {rival[measure]:.3f}"
    if rival["verdict"] == "better":
        return Verdict("good", f"The ranker beats {name}: {both}", detail)
    if rival["verdict"] == "worse":
        return Verdict("bad", f"The ranker loses to {name}: {both}", detail)
    return Verdict("unclear", f"The ranker does not clearly beat {name}: {both}", detail)


def _against_a_constant(figures: Figures) -> Verdict:
    if "rmse" in figures:
        own, constant = figures["rmse"], figures.get("baseline_rmse")
        if not constant:
            return Verdict("unclear", "The ranker has no baseline", f"RMSE is {own:.4f}.")
        detail = f"RMSE is {own:.4f} against {constant:.4f} for always predicting the training mean."
        if own < constant:
            return Verdict("good", f"The ranker's error is {1 - own / constant:.0%} below a constant's", detail)
        return Verdict("bad", "The ranker does not beat a constant", detail)
    if figures["auc"] is None:
        return Verdict("unclear", "The ranker cannot be judged", "These rows hold only one class.")
    (low, high), constant = figures["auc_interval"], figures.get("baseline_log_loss")
    detail = f"AUC is {figures['auc']:.4f}, with a 95% interval from {low:.4f} to {high:.4f}; chance gives 0.5."
    if low <= 0.5:
        return Verdict("bad" if high < 0.5 else "unclear", "The ranker does not clearly beat chance", detail)
    if constant and figures["log_loss"] >= constant:
        return Verdict(
            "unclear", "The ranker orders rows well, but its log loss is no better than a constant's", detail
        )
    return Verdict("good", f"The ranker beats chance: AUC {figures['auc']:.3f}", detail)


def _spoken(name: str) -> str:
    return name.replace("_", " ")
