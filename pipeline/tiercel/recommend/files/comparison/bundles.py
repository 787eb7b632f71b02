"""Reads the events as each bundle's job does, and judges both on the rows that both jobs keep."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.evaluate.ranking_metrics import counted_rows
from tiercel.evaluate.retrieval_metrics import K
from tiercel.formats.tables.event_columns import label_values, label_weights
from tiercel.formats.tables.event_weights import are_targets
from tiercel.job.features import Owner
from tiercel.job.redaction import redact
from tiercel.job.schema import Label
from tiercel.recommend.files.comparison.lists import compare_lists
from tiercel.recommend.files.comparison.numbered_ids import SharedNumbering
from tiercel.recommend.files.comparison.scores import compare_scores
from tiercel.recommend.files.judged_events import JudgedEvents, refuse_unless_trusted, select_judged_events, too_few
from tiercel.recommend.id_spellings import spelling_warnings
from tiercel.recommend.scoring import encode_rows, predict, score_names
from tiercel.values.columns import plain_name
from tiercel.values.parsing import id_text

Columns = dict[tuple[str, ...], np.ndarray]


def compare_bundles(old: Bundle, new: Bundle, path: str, scratch: Path, trusted: bool = False) -> dict[str, Any]:
    """Every figure, `warnings`, and the `verdict` on the new bundle: `better`, `worse` or `unclear`.

    Raises InputError if the file can give no verdict. If it is `trusted`, the verdict is then `unclear`, but events
    that either bundle has met are refused even so.
    """
    bundles, labels = (old, new), _shared_labels(old, new)
    both_recommend = old.can_recommend and new.can_recommend
    if not (labels or both_recommend):
        raise InputError(
            f"{old.files.folder} and {new.files.folder} share no retrieval model and no label that a ranker predicts. "
            "Compare two bundles of one job."
        )
    numberings = _numberings(old, new)
    events = _select(bundles, path, scratch, trusted)
    warnings = [*_differences(old, new, bool(labels)), *events[0].warnings, *events[1].warnings]
    first = _read(old, events[0], [pair[0] for pair in labels], numberings, redact(path), warnings)
    second = _read(new, events[1], [pair[1] for pair in labels], {}, redact(path), warnings)

    result: dict[str, Any] = {"rows": int(events[0].kept.sum()), "rows_dropped": int((~events[0].kept).sum())}
    deciding, users = [], first.get(("users",))
    obstacles = too_few(result["rows"], "rows") if users is None else too_few(len(np.unique(users)), "users")
    if both_recommend:
        pairs = (first["users",] << 32 | first["items",])[first["positive",] & second["positive",]]
        lists = result["retrieval"] = compare_lists(bundles, numberings["users"], numberings["items"], pairs)
        obstacles = obstacles or too_few(lists["users"], "users who chose an item that is new to both bundles")
        if ndcg := lists.get(f"ndcg@{K}"):
            deciding.append(ndcg["verdict"])
            if not (ndcg["old"] or ndcg["new"]):
                obstacles.append("Neither bundle lists any item that a user chose.")
    if labels:
        cold = None if users is None else _are_cold(bundles, numberings["users"], users)
        result["ranking"] = {}
        for before, after in labels:
            predictions = [first["score", before.output], second["score", after.output]]
            columns = second["label", after.output], *predictions, users, cold
            truth, old_scores, new_scores, own_users, own_cold, weights = counted_rows(
                *columns, weights=second["weight", after.output]
            )
            if len(truth):
                figures = compare_scores(after.kind, truth, [old_scores, new_scores], own_users, own_cold, weights)
                result["ranking"][after.output] = figures
        if (main := result["ranking"].get(labels[0][1].output)) is None:
            raise InputError(
                f"{redact(path)} can give no verdict: the label {labels[0][1].column!r} is null in every row."
            )
        deciding.append(main.get("log_loss", main.get("squared_error"))["verdict"])
        if "auc" in main and main["auc"]["old"] is None:
            obstacles.append(f"The label {labels[0][1].column!r} is the same in every row.")
    refuse_unless_trusted(path, obstacles, trusted)
    verdict = next((each for each in ("worse", "better") if each in deciding and not obstacles), "unclear")
    return result | {"verdict": verdict, "warnings": list(dict.fromkeys([*warnings, *obstacles]))}


def _meaning(label: Label | None) -> tuple[object, ...] | None:
    if label is None:
        return None
    return plain_name(label.column), label.model_dump(exclude={"column", "name", "weight"})


def _shared_labels(old: Bundle, new: Bundle) -> list[tuple[Label, Label]]:
    """Those that both rankers predict, as each job has them."""
    if not (old.can_score and new.can_score):
        return []
    before, after = ([one for one in own.job.events.label if one.output in score_names(own)] for own in (old, new))
    return [(earlier, label) for label in after for earlier in before if _meaning(earlier) == _meaning(label)]


def _numberings(old: Bundle, new: Bundle) -> dict[Owner, SharedNumbering]:
    owners = [owner for owner in old.entities if owner in new.entities]
    for owner in owners:
        before, after = (getattr(bundle.job, owner).id_in_events for bundle in (old, new))
        if plain_name(before) != plain_name(after):
            raise InputError(
                f"{old.files.folder} takes its {owner} from the column {before}, and {new.files.folder} from {after}. "
                "Compare two bundles of one log."
            )
    return {owner: SharedNumbering(old.entities[owner], new.entities[owner]) for owner in owners}


def _select(bundles: Sequence[Bundle], path: str, scratch: Path, trusted: bool) -> list[JudgedEvents]:
    old, new = (select_judged_events(bundle, path, scratch, trusted) for bundle in bundles)
    if met := old.overlap or new.overlap:
        raise InputError(f"{met} That makes a comparison unfair. Give events that are newer than both bundles.")
    if len(old.kept) != len(new.kept):
        raise InputError(
            f"The two jobs read {len(old.kept):,} and {len(new.kept):,} events from {redact(path)}. "
            "Give a file with a header and one event in each row."
        )
    kept = old.kept & new.kept
    if not kept.any():
        reasons = "".join(f"; {count:,}: {reason}" for reason, count in (old.dropped | new.dropped).items())
        raise InputError(
            f"{redact(path)} has no events that both jobs keep ({len(kept):,} rows{reasons}). Give another file."
        )
    return [replace(events, kept=kept) for events in (old, new)]


def _differences(old: Bundle, new: Bundle, share_a_label: bool) -> Iterator[str]:
    """What the new bundle can no longer do, and where the two jobs ask different questions."""
    if old.can_recommend > new.can_recommend:
        yield f"{new.files.folder} has no retrieval model, which {old.files.folder} has."
    if old.can_score and not share_a_label:
        yield f"{new.files.folder} predicts none of the labels that {old.files.folder} does."
    if old.job.retrieval and new.job.retrieval:
        if old.job.retrieval.include_seen != new.job.retrieval.include_seen:
            yield "The jobs differ in `retrieval.include_seen`. Only items that are new to their user were counted."
        before, after = (
            (_meaning(job.positive_label), job.events.type and job.events.type.targets) for job in (old.job, new.job)
        )
        if before != after:
            yield "The jobs differ in which events are positive. Only those that are positive in both were counted."


def _read(
    bundle: Bundle,
    events: JudgedEvents,
    labels: list[Label],
    numberings: dict[Owner, SharedNumbering],
    name: str,
    warnings: list[str],
) -> Columns:
    """For each kept row: its shared nums, whether it is positive, and each label with its score."""
    parts: dict[tuple[str, ...], list[np.ndarray]] = defaultdict(list)
    misspelt: list[str] = []
    for rows in events.kept_rows():
        misspelt = misspelt or spelling_warnings(bundle, rows, name)
        truth = {label.output: label_values(label, whole(rows[label.output])) for label in bundle.job.events.label}
        parts["positive",].append(are_targets(bundle.job, rows, name))
        for owner, numbering in numberings.items():
            parts[owner,].append(numbering.nums_of(id_text(rows[bundle.ids[owner].name])))
        predictions = predict(bundle, encode_rows(bundle, rows)) if labels else {}
        for output, label in {label.output: label for label in labels}.items():
            parts["weight", output].append(label_weights(label, rows))
            parts["label", output].append(truth[output])
            parts["score", output].append(predictions[output])
    warnings += misspelt
    return {key: np.concatenate(values) for key, values in parts.items()}


def _are_cold(bundles: Sequence[Bundle], numbering: SharedNumbering, users: np.ndarray) -> np.ndarray:
    """[rows]: whether neither bundle holds an event of the user. Without items, whether neither knows them."""
    cold = np.ones(len(users), bool)
    for side, bundle in enumerate(bundles):
        nums = numbering.own(side, users)
        active = bundle.entities["users"].activity()[nums] > 0 if bundle.can_recommend else True
        cold &= ~((nums >= 0) & active)
    return cold
