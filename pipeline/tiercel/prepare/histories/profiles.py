"""The encoded features of each user or item, from their own table or from one chosen event."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.list_columns import as_column
from tiercel.formats.tables.event_columns import features_in_events, id_features
from tiercel.prepare.events.event_index import EventIndex
from tiercel.prepare.events.reading import EventPiece
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.executors.scheduling import Threads
from tiercel.store.processed import ID, TITLE

NO_ROW = -1


def chosen_rows(rows: EventRows, name: str, split: int | None, *, last: bool) -> np.ndarray:
    """Each user's or item's first or last event, in one split or any, or NO_ROW: by time, then by input order."""
    index, size = rows.index, rows.id_tables[name].size
    chosen, best = np.full(size, NO_ROW), np.zeros(size, np.int64)
    for kept in index.kept():
        kept = kept if split is None else kept[index["split"][kept] == split]
        kept = _in_time_order(index, kept)[:: 1 if last else -1]
        owner = index[name][kept]
        time = index["time"][kept] if "time" in index else kept
        better = (chosen[owner] == NO_ROW) | (time >= best[owner] if last else time < best[owner])
        # Where an index repeats, the last value stays.
        chosen[owner[better]], best[owner[better]] = kept[better], time[better]
    return chosen


def _in_time_order(index: EventIndex, rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(index["time"][rows], kind="stable")] if "time" in index else rows


def event_feature_names(rows: EventRows, name: str) -> list[str]:
    """With the title, where that too is a column of the events."""
    titles = [TITLE] if name == "items" and TITLE in rows.pieces[0].source.columns else []
    return [feature.name for feature in features_in_events(rows.job) if feature.table == name] + titles


@dataclass(frozen=True)
class Profiles:
    """What is known of every user, or of every item, by number."""

    id_table: pa.Table
    id_feature: str
    encoder: Encoder
    from_events: dict[str, np.ndarray]  # by feature, a row for each number

    def columns(self, numbers: np.ndarray) -> dict[str, pa.Array]:
        """The raw id and title, and the encoded features, of these users or items."""
        raw = self.id_table.take(numbers)
        encoded = self.encoder.encode(pa.table({self.id_feature: raw[ID]})) | self.encoder.encode(raw)
        encoded |= {name: values[numbers] for name, values in self.from_events.items()}
        texts = {name: raw[name] for name in (ID, TITLE) if name in raw.column_names}
        if TITLE in encoded:
            texts[TITLE] = pa.array(encoded.pop(TITLE), pa.string())
        return texts | {name: as_column(values) for name, values in encoded.items()}


def gather_profiles(
    rows: EventRows, encoder: Encoder, name: str, choices: dict[str, np.ndarray]
) -> dict[str, Profiles]:
    """One set of profiles for each choice of events, in one pass over the pieces. NO_ROW gives missing values."""
    names, size = event_feature_names(rows, name), rows.id_tables[name].size

    def encode(table: pa.Table) -> dict[str, np.ndarray]:
        return encoder.encode(table) | ({TITLE: table[TITLE].to_numpy()} if TITLE in names else {})

    missing = encode(pa.table({feature: pa.nulls(1) for feature in names}))
    found = {key: {feature: row.repeat(size, axis=0) for feature, row in missing.items()} for key in choices}
    orders = {key: np.argsort(chosen) for key, chosen in choices.items()} if names else {}
    ascending = {key: choices[key][order] for key, order in orders.items()}

    def gather(piece: EventPiece) -> None:
        table = None
        for key, order in orders.items():
            start, stop = np.searchsorted(ascending[key], [piece.rows.start, piece.rows.stop])
            if start == stop:
                continue
            table = piece.read(names) if table is None else table
            chosen = table.take(ascending[key][start:stop] - piece.rows.start)
            for feature, values in encode(chosen).items():
                found[key][feature][order[start:stop]] = values

    if names:
        Threads().map(f"Describing {name}", gather, rows.pieces, [piece.source.rows for piece in rows.pieces])
    id_table, id_feature = rows.id_tables[name].read(), id_features(rows.job)[name].name
    return {key: Profiles(id_table, id_feature, encoder, found[key]) for key in choices}
