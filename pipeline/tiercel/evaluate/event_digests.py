"""Recognising events that a model has met, from a bounded sample of their hashes.

Events are hashed in up to two ways, each under a name. Two logs can be compared on any name that both have.

- By content: the user and the item or, in a job without both, a few of the columns.
- With the time, which tells an event from a later one that is just like it.
- In a job without a time, with the rows before it: rows of a few categories recur by chance, but long runs do not.
"""

import math
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tiercel.encoding.keys import combine, hash_ids
from tiercel.encoding.list_columns import whole
from tiercel.encoding.numeric import all_present
from tiercel.formats.tables.event_columns import TIME, features_in_events
from tiercel.job.features import id_features
from tiercel.job.schema import POSITION, Job
from tiercel.store.arrays import save_arrays
from tiercel.store.manifest import make_key

FILE_NAME = "event_digests.npz"  # in `processed/` and in a bundle
PAIRS = "pairs"
DROPPED_REPEAT = 3  # in place of a split. Such events are not known ones, but they show how often events recur.
SAMPLE_SIZE = 1 << 18
NO_TIME = 2**63 - 1
_TIMED, _RUNS = "timed-", "runs-"
_RUN_DOUBLINGS = 5  # runs of 32 rows
_FEATURES_OF_A_KIND = 4
_LARGEST = 2**64 - 1


@dataclass(frozen=True)
class Sample:
    """The events whose digest is at most `limit`. Any two samples thus keep or leave out an event alike."""

    digests: np.ndarray  # [entries] uint64
    splits: np.ndarray  # [entries], from 0 for training
    counts: np.ndarray  # [entries]
    limit: int
    newest: int = NO_TIME  # no event that it stands for is later

    @classmethod
    def of(cls, digests: np.ndarray, splits: np.ndarray, total: int) -> "Sample":
        """From some of a log's `total` events, which have a digest and a split each. A split of -1 is left out."""
        limit = min(_LARGEST, _LARGEST * SAMPLE_SIZE // max(total, 1))
        sampled = digests <= np.uint64(limit)
        digests, splits = digests[sampled], splits[sampled]
        parts = [cls(digests[:0], splits[:0], np.zeros(0, np.int64), limit)]
        for split in np.unique(splits[splits >= 0]):
            values, counts = np.unique(digests[splits == split], return_counts=True)
            parts.append(cls(values, np.full(len(values), split), counts, limit))
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        """The entries of all the parts."""
        digests = np.concatenate([part.digests for part in parts])
        splits = np.concatenate([part.splits for part in parts]).astype(np.int8)
        counts = np.concatenate([part.counts for part in parts]).astype(np.int32)
        return cls(digests, splits, counts, min(part.limit for part in parts), max(part.newest for part in parts))

    def where(self, kept: np.ndarray) -> "Sample":
        """The entries that a mask keeps."""
        return Sample(self.digests[kept], self.splits[kept], self.counts[kept], self.limit, self.newest)


Samples = dict[str, Sample]


class EventHasher:
    """Hashes a job's raw events. `names` are the typed columns that it reads, as `event_columns` names them."""

    def __init__(self, job: Job) -> None:
        self._texts = [feature.name for feature in id_features(job).values()]
        self._numbers: list[str] = []
        self._content = PAIRS
        if not (job.users and job.items):
            features = sorted(features_in_events(job), key=lambda feature: feature.name)
            self._texts += [f.name for f in features if f.kind == "categorical" and f.role == "feature"][
                :_FEATURES_OF_A_KIND
            ]
            self._numbers += [f.name for f in features if f.kind == "numeric"][:_FEATURES_OF_A_KIND]
            for label in job.events.label[:1]:
                (self._texts if label.one_of else self._numbers).append(label.output)
            self._content = make_key(self._texts, self._numbers)
        self.has_time = job.events.time is not None and job.events.time.column != POSITION
        self.names = [*self._texts, *self._numbers, *([TIME] if self.has_time else [])]

    def samples(self, rows: pa.Table, splits: np.ndarray, total: int) -> Samples:
        """As `Sample.of`, for consecutive rows of a log. They may lack the time, or some of the other columns."""
        digests, times = self._digests(rows), self._times(rows)
        if digests and not self.has_time:
            runs = digests[self._content]
            for doubling in range(_RUN_DOUBLINGS):
                runs = combine([runs[: -(2**doubling)], runs[2**doubling :]])
            digests[_RUNS + self._content] = runs
        newest = NO_TIME if times is None else int(times[splits >= 0].max(initial=-NO_TIME))
        return {
            name: replace(Sample.of(own, splits[len(splits) - len(own) :], total), newest=newest)
            for name, own in digests.items()
        }

    def may_be_among(self, known: Samples, rows: pa.Table) -> np.ndarray:
        """[rows]: false only for those that are sure not to be `known` events."""
        digests, times, may_be = self._digests(rows), self._times(rows), np.ones(len(rows), bool)
        if name := next((name for name in reversed(digests) if name in known), None):
            sample = known[name].where(known[name].splits != DROPPED_REPEAT)
            may_be = (digests[name] > np.uint64(sample.limit)) | np.isin(digests[name], sample.digests)
        newest = min((sample.newest for sample in known.values()), default=NO_TIME)
        return may_be if times is None else may_be & (times <= newest)

    def _times(self, rows: pa.Table) -> np.ndarray | None:
        return whole(rows[TIME]).fill_null(0).to_numpy() if self.has_time and TIME in rows.column_names else None

    def _digests(self, rows: pa.Table) -> dict[str, np.ndarray]:
        """By content, and then with the time."""
        if not set(self._texts + self._numbers) <= set(rows.column_names):
            return {}
        hashes = [hash_ids(whole(rows[name])) for name in self._texts]
        content = combine(hashes + [_hash_numbers(whole(rows[name])) for name in self._numbers])
        times = self._times(rows)
        return {self._content: content} | ({} if times is None else {_TIMED + self._content: combine([content, times])})


def joined_samples(parts: Sequence[Samples]) -> Samples:
    """One sample under each of the first part's names."""
    return {name: Sample.joined([part[name] for part in parts if name in part]) for name in (parts[0] if parts else ())}


def in_splits(samples: Samples, splits: Sequence[int]) -> Samples:
    """The events of these splits."""
    return {name: sample.where(np.isin(sample.splits, splits)) for name, sample in samples.items()}


def shared_share(known: Samples, asked: Samples) -> float | None:
    """The share of `asked` events that are `known`: 0 where chance explains it, and None without a common name."""
    names = known.keys() & asked.keys()
    for name in names:
        if name.startswith(_TIMED):
            return matched_share(known[name], asked[name], chance=0.0)
    shares = [matched_share(known[name], asked[name], _chance_of_a_match(known[name])) for name in sorted(names)]
    return min(filter(None, shares), default=0.0) if shares else None


def matched_share(known: Sample, asked: Sample, chance: float) -> float:
    """The share of `asked` that is in `known`, or 0 unless it is clearly above what new events would reach."""
    asked = asked.where(asked.digests <= np.uint64(known.limit))
    events = int(asked.counts.sum())
    known = known.where(known.splits != DROPPED_REPEAT)
    if not events or not len(known.digests):
        return 0.0
    share = float(asked.counts[np.isin(asked.digests, known.digests)].sum() / events)
    variance = chance * (1 - chance)
    noise = math.sqrt(variance / len(asked.digests) + variance / len(known.digests))
    drift = variance / 4  # Newer events are never drawn quite as the earlier ones were.
    return share if share > chance + 4 * noise + drift else 0.0


def save_samples(path: Path | BinaryIO, samples: Samples) -> None:
    """As plain arrays, named `NAME.FIELD`."""
    arrays = {}
    for name, sample in samples.items():
        fields = vars(sample) | {"limit": np.array(sample.limit, np.uint64), "newest": np.array(sample.newest)}
        arrays.update({f"{name}.{field}": values for field, values in fields.items()})
    save_arrays(path, arrays, zipfile.ZIP_DEFLATED)


def load_samples(file: Path | BinaryIO) -> Samples:
    """What `save_samples` wrote."""
    with np.load(file) as arrays:
        names = [key.removesuffix(".limit") for key in arrays.files if key.endswith(".limit")]
        return {name: _stored_sample(arrays, name) for name in names}


def _stored_sample(arrays: Mapping[str, np.ndarray], name: str) -> Sample:
    digests, splits, counts, limit = (arrays[f"{name}.{field}"] for field in ("digests", "splits", "counts", "limit"))
    return Sample(digests, splits, counts, int(limit), int(arrays[f"{name}.newest"]))


def _hash_numbers(numbers: pa.Array) -> np.ndarray:
    """By their float32 bits, so that a CSV file and a Parquet copy of it agree."""
    floats = numbers.cast(pa.float64(), safe=False).cast(pa.float32(), safe=False).fill_null(0).to_numpy()
    return (floats if all_present(floats) else np.nan_to_num(floats)).view(np.uint32).astype(np.uint64)


def _chance_of_a_match(known: Sample) -> float:
    """How often a new event equals a known one: as often as a known one equals another (Good and Turing)."""
    counts = np.bincount(np.unique(known.digests, return_inverse=True)[1], known.counts)
    return float((counts[counts > 1].sum() + 1) / (counts.sum() + 1))
