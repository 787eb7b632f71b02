"""A shipped bundle, judged on newer events. Users are as the bundle knows them: it learns nothing from the file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import whole
from tiercel.encoding.vocabulary import NULL
from tiercel.errors import InputError
from tiercel.evaluate.ranking_metrics import metrics_for
from tiercel.formats.tables.event_columns import event_columns, label_values, row_tests
from tiercel.job.redaction import redact
from tiercel.progress import step
from tiercel.recommend.caller_columns import row_columns
from tiercel.recommend.files.batch import slices_of
from tiercel.recommend.files.chosen_items import ChosenItems
from tiercel.recommend.files.inputs import open_input
from tiercel.recommend.scoring import encode_rows, score_names
from tiercel.values.columns import Column


def assess(bundle: Bundle, path: str, scratch: Path) -> dict[str, Any]:
    """`retrieval` and `ranking` have the shape of one split in metrics.json."""
    job = bundle.job.model_copy(update={"events": bundle.job.events.model_copy(update={"time": None})})
    features = {feature.name for feature in bundle.features}
    judging = {name: column for name, column in event_columns(job).items() if name not in features}

    def match(names: Sequence[str], where: str) -> dict[str, Column]:
        return row_columns(bundle, names, where) | judging

    table, _ = open_input(bundle, path, match, scratch)
    labels = [label for label in job.events.label if bundle.can_score and label.output in score_names(bundle)]
    states = {label.output: metrics_for(label.kind) for label in labels}
    chosen = ChosenItems(bundle) if bundle.can_recommend else None
    dropped: Counter[str] = Counter()
    unknown = _UnknownIds(bundle)
    with step("Reading events", table.rows) as advance:
        for rows in slices_of(table):
            kept = np.ones(rows.num_rows, bool)
            for reason, passed in row_tests(job, {name: whole(rows[name]) for name in rows.column_names}):
                dropped[reason] += int((kept & ~passed).sum())
                kept &= passed
            if kept.any():
                rows = rows.filter(pa.array(kept))
                truth = {label.output: label_values(label, whole(rows[label.output])) for label in job.events.label}
                unknown.add(rows)
                if states:
                    predictions = bundle.ranker(encode_rows(bundle, rows))
                    for name, state in states.items():
                        state.add(truth[name], predictions[name])
                if chosen is not None:
                    label = job.positive_label
                    chosen.add(rows.filter(pa.array(truth[label.output] == 1)) if label else rows)
            advance(len(kept))
    if dropped.total() == table.rows:
        reasons = "".join(f"; {count:,}: {reason}" for reason, count in (+dropped).items())
        raise InputError(f"{redact(path)} has no events to judge by ({table.rows:,} rows{reasons}). Give another file.")

    result = {"rows": table.rows - dropped.total(), "dropped": dict(+dropped), "unknown_share": unknown.shares()}
    if chosen is not None:
        result["retrieval"] = chosen.judge()
    if states:
        by_label = {name: state.result() for name, state in states.items()}
        result["ranking"] = by_label[labels[0].output] | ({"labels": by_label} if len(labels) > 1 else {})
    return result


class _UnknownIds:
    """Of each column's values and list elements, nulls aside, the share that training never met."""

    def __init__(self, bundle: Bundle) -> None:
        self._encoder = bundle.encoder
        self._coded = {feature.name for feature in bundle.features if feature.vocabulary}
        self._unknown: Counter[str] = Counter()
        self._all: Counter[str] = Counter()

    def add(self, rows: pa.Table) -> None:
        for name, codes in self._encoder.encode(
            rows.select([n for n in rows.column_names if n in self._coded])
        ).items():
            self._unknown[name] += int(self._encoder.unknown(name, codes).sum())
            self._all[name] += int((codes > NULL).sum())

    def shares(self) -> dict[str, float]:
        return {name: self._unknown[name] / count for name, count in self._all.items() if count}
