"""The encoded features of each user or item, from their own table or from one chosen event."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.list_columns import as_column
from tiercel.formats.tables.event_columns import features_in_events
from tiercel.job.features import id_features
from tiercel.prepare.events.event_index import Chunk
from tiercel.prepare.events.numbering import StoredIdTable
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.events.user_block import changes
from tiercel.store.processed import ID, TITLE

NO_ROW = -1


def chosen_rows(rows: EventRows, name: str, splits: Sequence[int], *, last: bool) -> np.ndarray:
    """Each user's or item's first or last event in these splits, or NO_ROW: by time, then by input order."""

    def best(parts: list[np.ndarray]) -> np.ndarray:
        """Each part is [3, events]: their times, owners and rows. One owner's come in the order of the input."""
        found = np.concatenate(parts, axis=1)
        order = np.lexsort(found[:2])[:: -1 if last else 1]
        return found[:, order[changes(found[1, order])]]

    def best_of(chunk: Chunk) -> np.ndarray:
        events = chunk.kept(splits)
        return best([np.stack([events["time" if "time" in events else "row"], events[name], events["row"]])])

    _, owners, found = rows.index.fold(f"Describing {name}", best_of, best)
    chosen = np.full(rows.id_tables[name].size, NO_ROW)
    chosen[owners] = found
    return chosen


def event_feature_names(rows: EventRows, name: str) -> list[str]:
    """With the title, where that too is a column of the events."""
    titles = [TITLE] if name == "items" and TITLE in rows.pieces[0].source.columns else []
    return [feature.name for feature in features_in_events(rows.job) if feature.table == name] + titles


@dataclass(frozen=True)
class Profiles:
    """What is known of every user, or of every item, by number."""

    id_table: StoredIdTable
    id_feature: str
    encoder: Encoder
    from_events: dict[str, np.ndarray]  # by feature, a row for each number

    def columns(self, numbers: np.ndarray) -> dict[str, pa.Array]:
        """The raw id and title, and the encoded features, of these users or items."""
        raw = self.id_table.read().take(numbers)
        encoded = self.encoder.encode(pa.table({self.id_feature: raw[ID]})) | self.encoder.encode(raw)
        encoded |= {name: values[numbers] for name, values in self.from_events.items()}
        texts = {name: raw[name] for name in (ID, TITLE) if name in raw.column_names}
        if TITLE in encoded:
            texts[TITLE] = pa.array(encoded.pop(TITLE), pa.string())
        return texts | {name: as_column(values) for name, values in encoded.items()}


def gather_profiles(
    rows: EventRows, encoder: Encoder, name: str, choices: dict[str, np.ndarray]
) -> dict[str, Profiles]:
    """One set of profiles for each choice of events, in one pass over the pieces. NO_ROW gives missing values.

    A choice that is named as a split has a dated table's rows as they were before it.
    """
    names, size = event_feature_names(rows, name), rows.id_tables[name].size

    def encode(table: pa.Table) -> dict[str, np.ndarray]:
        return encoder.encode(table) | ({TITLE: table[TITLE].to_numpy()} if TITLE in names else {})

    missing = encode(pa.table({feature: pa.nulls(1) for feature in names}))
    found = {key: {feature: row.repeat(size, axis=0) for feature, row in missing.items()} for key in choices}
    orders = {key: np.argsort(chosen) for key, chosen in choices.items()} if names else {}
    ascending = {key: choices[key][order] for key, order in orders.items()}

    def gather(number: int) -> list[tuple[str, slice, dict[str, np.ndarray]]]:
        piece = rows.pieces[number]
        spans = {key: slice(*own.searchsorted([piece.rows.start, piece.rows.stop])) for key, own in ascending.items()}
        spans = {key: span for key, span in spans.items() if span.start < span.stop}
        table = piece.read(names if spans else [])
        return [(key, span, encode(table.take(ascending[key][span] - piece.rows.start))) for key, span in spans.items()]

    for of_piece in rows.map_pieces(f"Describing {name}", gather) if names else []:
        for key, span, encoded in of_piece:
            for feature, values in encoded.items():
                found[key][feature][orders[key][span]] = values
    id_feature = id_features(rows.job)[name].name
    return {
        key: Profiles(rows.dated.earlier.get((name, key), rows.id_tables[name]), id_feature, encoder, found[key])
        for key in choices
    }
