"""Refusing data that no model could learn from, before the costly steps."""

import difflib
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa

from tiercel.encoding.vocabulary import UNKNOWN
from tiercel.errors import InputError
from tiercel.formats.tables.conditions import BLANKS_REMEDY, MANY_BLANKS
from tiercel.formats.tables.event_columns import places_among
from tiercel.job.features import Feature
from tiercel.job.periods import moment_text
from tiercel.job.schema import Categorical, Job, Split, SplitPaths
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID, Chunk, EventIndex
from tiercel.prepare.events.screening import binary_labels, named_values, source_of
from tiercel.store.processed import SPLITS

# A split is reported if its size is off by more than this share of what was asked for.
_SHARE_TOLERANCE = 0.2
_MOSTLY_NEW_USERS = 0.9
_LEAST_SHARE_OF_A_PERIOD = 0.001


def check_vocabulary_limits(features: list[Feature]) -> None:
    """Refuse a `max_size` that the reserved codes alone exceed."""
    for feature in features:
        if isinstance(options := feature.options, Categorical) and options.max_size:
            reserved = UNKNOWN + (options.hash_buckets or 1)
            if options.max_size < reserved:
                raise InputError(
                    f"`max_size` of {feature.name} is {options.max_size}, but it includes the {reserved} codes "
                    f"for padding, null and unknown ids. Set it above {reserved}."
                )


def check_rows_left(path: str | SplitPaths, read: int, dropped: Counter[str]) -> None:
    """Refuse events that have no rows, or none that was kept."""
    if read == 0:
        raise InputError(f"{source_of(path, 'train')} has no rows. Check `events.path`.")
    if dropped.total() == read:
        raise InputError(
            f"All {read:,} rows of {source_of(path, 'train')} were dropped ({_reasons(dropped)}). "
            "Check those columns, or loosen the filters."
        )


def blank_warnings(blanks: Counter[str], rows: int) -> list[str]:
    """For each reason by which many of the `rows` were dropped only for having no value."""
    return [
        f"{count:,} of {rows:,} events ({count / rows:.0%}) are dropped only for a blank: {reason}. {BLANKS_REMEDY}"
        for reason, count in blanks.items()
        if count > MANY_BLANKS * rows
    ]


def check_named_values(job: Job, found: dict[str, pa.Array]) -> list[str]:
    """Refuse target types or a label's values of which none is `found`. Returns a warning for each absent one."""
    notes = []
    for key, (column, named) in named_values(job).items():
        present, values = places_among(found[key], named) if named else (), found[key].to_pylist()
        absent = [value for place, value in enumerate(named) if place not in present]
        for value in absent:
            nearest = difflib.get_close_matches(value, values[:10_000], n=1, cutoff=0)[0]
            source = source_of(job.events.location, "train")
            notes.append(f"No event of {source} has {value!r} in the column {column!r}. Did you mean {nearest!r:.60}?")
        if absent and absent == named:
            raise InputError(notes[-1])
    return list(dict.fromkeys(notes))


def check_training_left(path: str | SplitPaths, index: EventIndex, dropped: Counter[str]) -> None:
    """Refuse a `min_events` that no training event meets."""
    if not split_sizes(index)["train"]:
        source = source_of(path, "train")
        raise InputError(f"No training event of {source} is left ({_reasons(dropped)}). Lower `min_events`.")


def _reasons(dropped: Counter[str]) -> str:
    return "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())


def split_sizes(index: EventIndex) -> dict[str, int]:
    """The rows of each split, by its name."""
    return dict(zip(SPLITS, index.sizes.sum(0).tolist(), strict=True))


def check_splits(job: Job, index: EventIndex) -> list[str]:
    """Refuse an empty split. Returns notes on the splits' sizes."""
    sizes = split_sizes(index)
    for name, size in sizes.items():
        if size == 0 and _is_wanted(job, name):
            raise InputError(_empty_split(job, name, index))
    return _calendar_notes(index, sizes) if job.split.by_calendar else _share_notes(job.split_by, job.split, sizes)


def check_labels(job: Job, index: EventIndex) -> list[str]:
    """Refuse a label with one class in training. Returns a warning for each other split in which it has one."""
    notes = []
    for column, label in binary_labels(job.events.label).items():
        for split, (known, positives) in enumerate(index.fold("Counting labels", partial(_label_counts, column)).T):
            name = SPLITS[split]
            if not index.sizes[:, split].any() or 0 < positives < known:
                continue
            problem = f"The label {label.column!r} of {source_of(job.events.location, name)} "
            if known:
                sign = "positive" if positives else "negative"
                problem += f"has one class in the {name} split: all {known:,} rows are {sign}."
            else:
                problem += f"is null in all of the {name} split."
            if split == TRAIN:
                raise InputError(f"{problem} Choose another column or `at_least`, or for retrieval remove `label`.")
            notes.append(f"{problem} Results on that split will say little.")
    return notes


def _label_counts(label: str, chunk: Chunk) -> np.ndarray:
    """[2, splits]: in how many rows the label is known, and in how many positive."""
    kept = chunk.kept()
    masks = kept[label.replace("label", "known")], kept[label]
    return np.stack([np.bincount(kept["split"][mask], minlength=len(SPLITS)) for mask in masks])


def new_user_notes(split_by: str, index: EventIndex, users: int) -> list[str]:
    """A warning if nearly all held-out events are of users who never train, whom no list can be made to suit."""
    trained, held_out = index.count_by("users", users, [TRAIN]), index.count_by("users", users, [VALID, TEST])
    share = held_out[trained == 0].sum() / max(held_out.sum(), 1)
    if share < _MOSTLY_NEW_USERS:
        return []
    note = (
        f"{share:.0%} of the held-out events are of users with no training event, "
        "so the metrics say little about personal recommendations."
    )
    if split_by == "given" or held_out.max() == 1:
        return [note]
    sessions = "If they are sessions or baskets, name their column under `events.session` instead."
    better = "user_time" if "time" in index else "random"
    return [f"{note} `split: {{by: {better}}}` judges each user by their other events. {sessions}"]


def _calendar_notes(index: EventIndex, sizes: dict[str, int]) -> list[str]:
    """When each split's events happened."""
    times, spans, start = index.whole("sorted time"), [], 0
    for name, size in sizes.items():
        if size:
            spans.append(f"{name} from {_span(times[start : start + size])}")
        start += size
    notes = [f"The splits' events run, in UTC: {'; '.join(spans)}."]
    for name, size in sizes.items():
        if 0 < size < _LEAST_SHARE_OF_A_PERIOD * len(times):
            notes.append(
                f"The {name} split has only {size:,} of {len(times):,} events. Make it longer or, if the newest "
                "times are wrong, drop them with `events.where`."
            )
    return notes


def _span(sorted_times: np.ndarray) -> str:
    return f"{moment_text(sorted_times[0])} to {moment_text(sorted_times[-1])}"


def _share_notes(split_by: str, shares: Split, sizes: dict[str, int]) -> list[str]:
    """Only ties in time, and the rule that a user's first events train, can keep a split from its share."""
    if split_by not in ("time", "user_time"):
        return []
    rows, asked = sum(sizes.values()), {"valid": float(shares.valid), "test": float(shares.test)}
    if all(abs(sizes[name] - share * rows) <= max(_SHARE_TOLERANCE * share * rows, 1) for name, share in asked.items()):
        return []
    cause = "events at one time stay together"
    cause += " and each user's first events train" if split_by == "user_time" else ""
    return [
        f"The valid and test splits hold {sizes['valid'] / rows:.1%} and {sizes['test'] / rows:.1%} of the events, "
        f"not {shares.valid:.1%} and {shares.test:.1%}, because {cause}. "
        "`split.by: row_order` or `random` gives the shares that you ask for."
    ]


def _is_wanted(job: Job, split: str) -> bool:
    return split == "train" or bool(getattr(job.events.path if job.split_by == "given" else job.split, split))


def _empty_split(job: Job, split: str, index: EventIndex) -> str:
    problem = f"The {split} split of {source_of(job.events.location, split)} is empty"
    window = ", or widen `events.window`" if job.events.window else ""
    if job.split_by == "given":
        return f"{problem}. Give `events.path.{split}` a file with usable rows{window}."
    rows = index.kept_rows
    if job.split.by_calendar:
        return (
            f"{problem}: its {rows:,} usable rows run from {_span(index.whole('sorted time'))}, and the job has "
            f"`valid: {job.split.valid}` and `test: {job.split.test}`. Give periods that fit those times{window}."
        )
    cause = {
        "time": "at too few different times",
        "user_time": "from users who have too few events at different times",
    }.get(job.split_by, "too few")
    remedy = "Lower `split.valid` and `split.test`" if split == "train" else f"Raise `split.{split}` or set it to 0"
    return f"{problem}: its {rows:,} usable rows are {cause}. {remedy}, split another way, or add data{window}."
