"""Refusing data that no model could learn from, before the costly steps."""

from collections import Counter

import numpy as np

from tiercel.encoding.vocabulary import UNKNOWN
from tiercel.errors import InputError
from tiercel.job.features import features_of
from tiercel.job.schema import Categorical, Job, SplitPaths
from tiercel.prepare.events.event_index import TRAIN, Ledger
from tiercel.prepare.events.screening import binary_labels
from tiercel.store.processed import SPLITS


def check_vocabulary_limits(job: Job) -> None:
    for feature in features_of(job):
        if isinstance(options := feature.options, Categorical) and options.max_size:
            reserved = UNKNOWN + (options.hash_buckets or 1)
            if options.max_size < reserved:
                raise InputError(
                    f"`max_size` of {feature.name} is {options.max_size}, but it includes the {reserved} codes "
                    f"for padding, null and unknown ids. Set it above {reserved}."
                )


def check_rows_left(job: Job, read: int, dropped: Counter[str]) -> None:
    if read == 0:
        raise InputError(f"{_source(job, 'train')} has no rows. Check `events.path`.")
    if dropped.total() == read:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        raise InputError(
            f"All {read:,} rows of {_source(job, 'train')} were dropped ({reasons}). "
            "Check those columns, or loosen the filters."
        )


def check_splits(job: Job, ledger: Ledger) -> tuple[dict[str, int], list[str]]:
    """Returns the rows of each split, and warnings."""
    sizes = dict(zip(SPLITS, ledger.count_by("split", len(SPLITS)).tolist(), strict=True))
    for name, size in sizes.items():
        if size == 0 and _is_wanted(job, name):
            raise InputError(_empty_split(job, name, sum(sizes.values())))
    notes = []
    for column, label in binary_labels(job).items():
        counts = (np.bincount(ledger["split"][rows[ledger[column][rows]]], minlength=3) for rows in ledger.kept())
        for split, positives in enumerate(sum(counts, np.zeros(len(SPLITS), np.int64))):
            name = SPLITS[split]
            if sizes[name] == 0 or 0 < positives < sizes[name]:
                continue
            problem = (
                f"The label {label.column!r} of {_source(job, name)} has one class in the {name} split: "
                f"all {sizes[name]:,} rows are {'positive' if positives else 'negative'}."
            )
            if split == TRAIN:
                raise InputError(f"{problem} Choose another column or `at_least`, or for retrieval remove `label`.")
            notes.append(f"{problem} Results on that split will say little.")
    return sizes, notes


def _is_wanted(job: Job, split: str) -> bool:
    return split == "train" or bool(getattr(job.events.path if job.split_by == "given" else job.split, split))


def _source(job: Job, split: str) -> str:
    path = job.events.path
    return getattr(path, split) if isinstance(path, SplitPaths) else path


def _empty_split(job: Job, split: str, rows: int) -> str:
    problem = f"The {split} split of {_source(job, split)} is empty"
    if job.split_by == "given":
        return f"{problem}. Give `events.path.{split}` a file with usable rows."
    cause = {
        "time": "at too few different times",
        "user_time": "from users who have too few events at different times",
    }.get(job.split_by, "too few")
    remedy = "Lower `split.valid` and `split.test`" if split == "train" else f"Raise `split.{split}` or set it to 0"
    return f"{problem}: its {rows:,} usable rows are {cause}. {remedy}, split another way, or add data."
