"""The known users or items: ids, encoded features and events, stored so that any row is at hand without a scan."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiercel.bundle import layout
from tiercel.bundle.files import BundleFiles
from tiercel.encoding.list_columns import whole
from tiercel.encoding.vocabulary import Vocabulary
from tiercel.features.seen import seen_items
from tiercel.search.exact import Pairs
from tiercel.store.event_log import COLUMN_PREFIX, EventLog
from tiercel.store.processed import ID, TITLE

_NAMES, _FEATURES = "ids.parquet", "features.json"
_ROWS_AT_ONCE = 16_384


@dataclass(frozen=True)
class Entities:
    """A bundle's users or its items. Row n of `ids`, `titles`, `log` and each of `features` describes num n."""

    ids: pa.Array
    features: dict[str, np.ndarray]
    titles: pa.Array | None = None
    events: EventLog | None = None  # of the users, in a job with items

    @classmethod
    def read(cls, files: BundleFiles, folder: str) -> "Entities":
        """Large arrays stay mapped."""
        names = files.table(f"{folder}/{_NAMES}")
        features = {name: files.array(f"{folder}/{own}") for name, own in files.json(f"{folder}/{_FEATURES}").items()}
        paths = {field.name: layout.EVENTS.format(field.name) for field in fields(EventLog) if folder == layout.USERS}
        columns = {name: files.array(path) for name, path in paths.items() if files.has(path)}
        return cls._of(names, features, EventLog(**columns) if columns else None)

    @classmethod
    def parts_of(cls, path: Path) -> Iterator["Entities"]:
        """Preprocessing's table of users or items, a bounded part at a time."""
        for batch in pq.ParquetFile(path).iter_batches(_ROWS_AT_ONCE):
            table, names = pa.Table.from_batches([batch]), batch.schema.names
            in_log = [name for name in names if name.startswith(COLUMN_PREFIX)]
            features = {name: _dense(batch[name]) for name in names if name not in (ID, TITLE, *in_log)}
            yield cls._of(table, features, replace(EventLog.of(table), splits=None) if in_log else None)

    @classmethod
    def _of(cls, names: pa.Table, features: dict[str, np.ndarray], events: EventLog | None) -> "Entities":
        titles = whole(names[TITLE].cast(pa.string())) if TITLE in names.column_names else None
        return cls(whole(names[ID].cast(pa.string())), features, titles, events)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def log(self) -> EventLog:
        """Each one's events."""
        return EventLog.empty(len(self)) if self.events is None else self.events

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.ids)

    def id_list(self, nums: np.ndarray) -> list[str]:
        """The ids of a few nums, in less time than Arrow would take."""
        return self._id_objects[nums].tolist()

    @cached_property
    def _id_objects(self) -> np.ndarray:
        return self.ids.to_numpy(zero_copy_only=False)

    def nums_of(self, ids: pa.Array) -> np.ndarray:
        """The position of each id, or -1."""
        return np.maximum(self._vocabulary.positions(ids), -1)

    def look_alikes(self, ids: pa.Array) -> np.ndarray:
        """For each id as text, the num of one that differs at most in leading zeros, case or outer spaces, or -1."""
        plain, nums = self._plain_spellings
        positions = plain.positions(_plain(ids))
        return np.where(positions >= 0, nums[np.maximum(positions, 0)], -1)

    @cached_property
    def _plain_spellings(self) -> tuple[Vocabulary, np.ndarray]:
        """The distinct ones, and the first num that has each."""
        plain = pc.dictionary_encode(_plain(self.ids))
        return Vocabulary(plain.dictionary), np.unique(plain.indices.to_numpy(), return_index=True)[1]

    def items_seen_by_any(self) -> np.ndarray:
        """The item_nums that some user has met."""
        return np.flatnonzero(np.bincount(self.log.item_nums))

    def activity(self) -> np.ndarray:
        """How many events each user has."""
        return self.log.lengths

    def seen(self, nums: np.ndarray) -> Pairs:
        """The distinct items that each of these users has met, oldest first; none for a num of -1."""
        seen = seen_items(self.log.take(nums))
        return seen.rows, seen.item_nums


def write_entities(parts: Iterable[Entities], bundle: Path, owner: str) -> int:
    """Write the parts end to end, as the folder `owner`. Returns how many rows they had."""
    (bundle / owner).mkdir()
    names: list[pa.Table] = []
    arrays: dict[str, _GrowingArray] = {}
    events = 0
    with ExitStack() as files:
        for part in parts:
            # Files are numbered, since a column's name may hold any character.
            features = {name: f"feature-{number}.npy" for number, name in enumerate(part.features)}
            pieces = {f"{owner}/{features[name]}": values for name, values in part.features.items()}
            if part.events is not None:
                columns = {"bounds": part.events.bounds[bool(names) :] + events, **part.events.columns}
                pieces |= {layout.EVENTS.format(name): values for name, values in columns.items()}
                events += len(part.events.item_nums)
            for name, values in pieces.items():
                if name not in arrays:
                    arrays[name] = _GrowingArray(files.enter_context((bundle / name).open("wb")))
                arrays[name].append(values)
            names.append(pa.table({ID: part.ids, **({} if part.titles is None else {TITLE: part.titles})}))
    (bundle / owner / _FEATURES).write_text(json.dumps(features, indent=1))
    pq.write_table(pa.concat_tables(names), bundle / owner / _NAMES)
    return sum(map(len, names))


class _GrowingArray:
    """A .npy file whose header is written anew for each piece. It is padded to 128 bytes, so it always fits."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._rows = file, 0

    def append(self, piece: np.ndarray) -> None:
        self._rows += len(piece)
        header = {"descr": piece.dtype.str, "fortran_order": False, "shape": (self._rows, *piece.shape[1:])}
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, header)
        self._file.seek(0, 2)
        self._file.write(np.ascontiguousarray(piece).data)


def _dense(column: pa.Array) -> np.ndarray:
    return column.flatten().to_numpy().reshape(len(column), -1) if column.type.num_fields else column.to_numpy()


def _plain(ids: pa.Array) -> pa.Array:
    """A leading apostrophe goes too: it is how a CSV file keeps a cell as text."""
    return pc.utf8_ltrim(pc.utf8_lower(pc.utf8_trim_whitespace(ids)), "0'")
