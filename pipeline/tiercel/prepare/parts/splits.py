"""Transforming the events and writing each split as balanced parts, one task for each part."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from tiercel.prepare.events.event_index import VALID
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.parts import balancing
from tiercel.prepare.workflow.fitted import Fitted
from tiercel.prepare.workflow.health import Tally, tally
from tiercel.store.processed import SPLITS, Processed, part_name

_VALUE_BYTES = 4


@dataclass(frozen=True)
class _Part:
    path: Path
    split: int
    spans: list[balancing.PieceSpan]

    @property
    def rows(self) -> int:
        return sum(span.rows for span in self.spans)


def write_splits(rows: EventRows, fitted: Fitted, view: Processed, scratch: Path) -> tuple[dict[str, list[int]], Tally]:
    """Returns the rows of each part, by split, and the columns' tally."""
    planned = _plan(rows, view)
    folders = list(dict.fromkeys(part.path.parent for part in planned))
    for folder in folders:
        folder.mkdir()
    with ThreadPoolExecutor(1) as meanwhile:
        schema = fitted.schema.select_by_name(_names(rows))
        described = meanwhile.submit(balancing.write_merlin_schema, folders[0], schema, folders[1:])
        write = partial(_write, rows, fitted, scratch)
        tallies = rows.index.scheduler.map("Encoding", write, planned, [part.rows for part in planned])
        described.result()
    sizes = {name: [part.rows for part in planned if part.split == split] for split, name in enumerate(SPLITS)}
    return {name: sizes[name] for name in sizes if sizes[name]}, sum(tallies, Counter())


def _names(rows: EventRows) -> list[str]:
    return [*(feature.name for feature in rows.features), *rows.labels]


def _plan(rows: EventRows, view: Processed) -> list[_Part]:
    planned = []
    for split, name in enumerate(SPLITS):
        sizes = rows.sizes(split)
        count = min(rows.job.parts.count or balancing.default_part_count(sum(sizes)), sum(sizes))
        for number, spans in enumerate(balancing.plan_parts(sizes, count)):
            planned.append(_Part(view.split(name) / part_name(number), split, spans))
    return planned


def _write(rows: EventRows, fitted: Fitted, scratch: Path, part: _Part) -> Tally:
    names, counts = _names(rows), Tally()
    list_bytes = _VALUE_BYTES * sum(rule.length for rule in fitted.encoder.rules.values())

    def tables() -> Iterator[pa.Table]:
        for span in part.spans:
            for selection in rows.select(part.split, span, names).slices(rows.slice_rows(list_bytes)):
                raw = rows.widen(selection, names, histories=True)
                encoded = fitted.transform(raw)
                counts.update(tally(fitted.encoder, raw, encoded, validation=part.split == VALID))
                yield balancing.without_nulls(pa.table({**encoded, **rows.bookkeeping(selection)}))

    group_size = rows.job.parts.row_group_size or balancing.default_row_group_size(
        list_bytes + _VALUE_BYTES * len(names)
    )
    balancing.write_part(part.path, tables(), part.rows, group_size, scratch)
    return counts
