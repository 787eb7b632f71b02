"""Which events a bundle has met, so that it is not judged on its own answers."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tiercel.bundle.contents import Bundle
from tiercel.errors import InputError
from tiercel.evaluate import event_digests as digests
from tiercel.evaluate.event_digests import Samples
from tiercel.job.schema import Job
from tiercel.store.processed import Processed
from tiercel.store.run_folder import RunFolder

TRAINED, TESTED = 0, 2  # splits


def open_earlier(job: Job, run: RunFolder) -> Bundle | None:
    """The bundle that `training.warm_start` names."""
    if not job.training.warm_start:
        return None
    if Path(job.training.warm_start).resolve() == run.bundle.resolve():
        raise InputError(f"`warm_start` is {run.bundle}, which this run would replace. Use another --run-dir.")
    return Bundle(Path(job.training.warm_start))


def processed_samples(processed: Processed) -> Samples:
    """Of its events, each with its split."""
    return digests.load_samples(processed.root / digests.FILE_NAME)


def bundle_samples(bundle: Bundle) -> Samples:
    """Of the events that it holds, and of those that its ancestors learnt from."""
    return digests.load_samples(io.BytesIO(bundle.files.content(digests.FILE_NAME)))


def learnt_samples(bundle: Bundle) -> Samples:
    """Of the events that it or an ancestor learnt from."""
    return digests.in_splits(bundle_samples(bundle), [TRAINED, digests.DROPPED_REPEAT])


def has_learnt_from(bundle: Bundle, events: Samples) -> bool:
    """Whether it has learnt from some of the `events`, or they cannot be compared with its own."""
    return digests.shared_share(learnt_samples(bundle), events) != 0


def record_events(folder: Path, processed: Processed, learnt_splits: Sequence[int], earlier: Bundle | None) -> None:
    """Note in a new bundle which events it learnt from, with those of the `earlier` bundle that it started from."""
    own = processed_samples(processed)
    for sample in own.values():
        sample.splits[np.isin(sample.splits, learnt_splits)] = TRAINED
    inherited = digests.in_splits(bundle_samples(earlier), [TRAINED]) if earlier else {}
    for name in inherited.keys() & own.keys():
        trained = own[name].where(own[name].splits == TRAINED)
        inherited[name] = inherited[name].where(~np.isin(inherited[name].digests, trained.digests))
    digests.save_samples(folder / digests.FILE_NAME, digests.joined_samples([own, inherited]))


def overlap(bundle: Bundle, events: Samples, noun: str) -> str | None:
    """A sentence on the `events` that the bundle has met, which it calls `noun`. None if there are none.

    An event counts too if the bundle holds it among a user's events without having trained on it.
    """
    name = bundle.files.folder
    if trained := digests.shared_share(learnt_samples(bundle), events):
        return f"{name} was already trained on {_percent(trained)} of {noun}."
    held = digests.shared_share(bundle_samples(bundle), events) if len(bundle.entities) == 2 else None
    return f"{name} already has {_percent(held)} of {noun} among its users' seen items." if held else None


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
