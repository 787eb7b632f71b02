"""A shipped bundle, judged on newer events. Users are as the bundle knows them: it learns nothing from the file."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.keys import hash_ids
from tiercel.encoding.list_columns import whole
from tiercel.encoding.vocabulary import NULL
from tiercel.errors import InputError
from tiercel.evaluate.grouped_metrics import GroupedMetrics
from tiercel.evaluate.ranking_metrics import metrics_for
from tiercel.features.position import in_slot
from tiercel.formats.tables.event_columns import SESSION, label_values, label_weights
from tiercel.formats.tables.event_weights import are_targets
from tiercel.job.redaction import redact
from tiercel.recommend.files.chosen_items import ChosenItems
from tiercel.recommend.files.judged_events import FEWEST_CASES, refuse_unless_trusted, select_judged_events, too_few
from tiercel.recommend.id_spellings import spelling_warnings
from tiercel.recommend.scoring import encode_rows, predict, score_names


def assess(bundle: Bundle, path: str, scratch: Path, trusted: bool = False) -> dict[str, Any]:
    """Every figure, and `warnings`. `retrieval` and `ranking` have the shape of one split in metrics.json.

    Raises InputError if the file can give no verdict. If it is `trusted`, its figures then come without one.
    """
    job, events = bundle.job, select_judged_events(bundle, path, scratch, trusted)
    obstacles = [f"{events.overlap} Only newer events show how it does."] if events.overlap else []
    refuse_unless_trusted(path, obstacles, trusted)
    if not events.kept.any():
        reasons = "".join(f"; {count:,}: {reason}" for reason, count in events.dropped.items())
        raise InputError(
            f"{redact(path)} has no events to judge by ({events.table.rows:,} rows{reasons}). Give another file."
        )
    labels = [label for label in job.events.label if bundle.can_score and label.output in score_names(bundle)]
    states = {label.output: metrics_for(label.kind) for label in labels}
    grouped = {label.output: GroupedMetrics(label.kind, events.table.rows) for label in labels}
    chosen = ChosenItems(bundle) if bundle.can_recommend else None
    unknown = _UnknownIds(bundle)
    warnings: list[str] = []
    some_cases: set[int] = set()
    done = 0
    for rows in events.kept_rows():
        truth = {label.output: label_values(label, whole(rows[label.output])) for label in job.events.label}
        unknown.add(rows)
        cases, done = done + np.arange(rows.num_rows), done + rows.num_rows
        if "users" in bundle.ids:
            cases = hash_ids(whole(rows[bundle.ids["users"].name]))
        some_cases.update(np.unique(cases)[:FEWEST_CASES].tolist())
        warnings = warnings or spelling_warnings(bundle, rows, redact(path))
        if states:
            encoded, users = encode_rows(bundle, rows), cases if "users" in bundle.ids else None
            shown = predict(bundle, encoded)
            scored = predict(bundle, in_slot(encoded, bundle.top_slot)) if bundle.top_slot else shown
            sessions = hash_ids(whole(rows[SESSION])) if job.events.session else None
            for label in labels:
                name, weights = label.output, label_weights(label, rows)
                states[name].add(truth[name], shown[name], cases, weights)
                grouped[name].add(truth[name], scored[name], users, sessions, weights)
        if chosen is not None:
            chosen.add(rows.filter(pa.array(are_targets(job, rows, path))))

    result = {"rows": int(events.kept.sum()), "dropped": events.dropped, "unknown_share": unknown.shares()}
    obstacles += too_few(len(some_cases), "users" if "users" in bundle.ids else "rows")
    if chosen is not None:
        lists = result["retrieval"] = chosen.judge()
        obstacles = obstacles or too_few(lists["users"], "users who chose an item that is new to them")
        if lists["users"] and not chosen.has_known_items:
            obstacles.append("Every chosen item is unknown to the bundle.")
        for figures in lists.get("baselines", {}).values() if obstacles else ():
            figures["verdict"] = "unclear"
    by_label = {name: own | grouped[name].result() for name, state in states.items() if (own := state.result())["rows"]}
    if labels and labels[0].output not in by_label:
        obstacles.append(f"The label {labels[0].column!r} is null in every row.")
    refuse_unless_trusted(path, obstacles, trusted)
    if labels and labels[0].output in by_label:
        result["ranking"] = by_label[labels[0].output] | ({"labels": by_label} if len(labels) > 1 else {})
    return result | {"warnings": [*events.warnings, *warnings, *obstacles]}


class _UnknownIds:
    """Of each column's values and list elements, nulls aside, the share that training never met."""

    def __init__(self, bundle: Bundle) -> None:
        self._encoder = bundle.encoder
        self._coded = {feature.name for feature in bundle.features if feature.vocabulary}
        self._unknown: Counter[str] = Counter()
        self._all: Counter[str] = Counter()

    def add(self, rows: pa.Table) -> None:
        coded = rows.select([name for name in rows.column_names if name in self._coded])
        for name, codes in self._encoder.encode(coded).items():
            self._unknown[name] += int(self._encoder.unknown(name, codes).sum())
            self._all[name] += int((codes > NULL).sum())

    def shares(self) -> dict[str, float]:
        return {name: self._unknown[name] / count for name, count in self._all.items() if count}
