"""A training that starts from an earlier bundle."""

from collections.abc import Callable
from pathlib import Path

import pyarrow.parquet as pq

from tiercel.bundle.contents import Bundle
from tiercel.bundle.known_events import has_learnt_from, processed_samples
from tiercel.encoding.encoder import Encoder
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.evaluate.event_digests import in_splits
from tiercel.frameworks.interface import Learner
from tiercel.job.schema import Job
from tiercel.progress import say
from tiercel.ranking.ordering import Ordering
from tiercel.store.processed import ID, SPLITS, Processed
from tiercel.train.loop.learnt_weights import LearntWeights


class EarlierModel:
    """The bundle that `training.warm_start` names."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.bundle = Bundle(folder)

    def spoilt_splits(self, processed: Processed, warn: Callable[[str], None]) -> tuple[str, ...]:
        """The held-out splits that it has learnt from. Preprocessing leaves none, if it knew of this model."""
        manifest = processed.manifest() or {}
        if manifest.get("warm_start") == self.bundle.files.fingerprint:
            return ()
        samples, held_out = processed_samples(processed), [name for name in SPLITS[1:] if manifest["rows"].get(name)]
        spoilt = tuple(n for n in held_out if has_learnt_from(self.bundle, in_splits(samples, [SPLITS.index(n)])))
        if spoilt:
            warn(
                f"{self._folder} may have learnt from this job's {' and '.join(spoilt)} events, so nothing is chosen "
                "or judged on them. To use those that are new to it, preprocess with the same `training.warm_start`."
            )
        return spoilt

    def ordering_for(self, job: Job) -> Ordering | None:
        """How its lists were ordered, if its signals have the same features as this job's would."""
        bundle = self.bundle
        if not (job.retrieval and bundle.can_recommend):
            return None
        is_alike = bundle.job.events.is_weighted == job.events.is_weighted
        return (
            bundle.retrieval.ordering
            if is_alike and bundle.retrieval.include_seen == job.retrieval.include_seen
            else None
        )

    def load_into(
        self, learner: Learner, section: str, encoder: Encoder, warn: Callable[[str], None], scratch: Path | None
    ) -> None:
        """Known ids keep their embeddings. Other weights carry over if the model is alike."""
        if (weights := LearntWeights.read(self._folder, section)) is None:
            warn(f"{self._folder} has no {section} model, so {section} starts from scratch.")
            return
        if width := weights.other_width(learner):
            raise InputError(
                f"{self._folder} has {width} dimensions, and this job {learner.problem.settings.embedding_dim}. "
                f"Set `{section}.embedding_dim: {width}`, or remove `training.warm_start`."
            )
        self._say_kept(section, weights.carry_embeddings(self.bundle.encoder, learner, encoder, scratch=scratch))
        if not weights.carry_layers(learner):
            warn(f"The {section} model in {self._folder} has other features or layers, so only embeddings carry over.")

    def load_into_transformer(self, learner: Learner, section: str, encoder: Encoder, items: Path) -> None:
        """The same, for a table of `items`. Whether there is a transformer, and its size, can change with the data."""
        weights = LearntWeights.read(self._folder, section)
        if weights is None or weights.other_width(learner):
            say(f"{section}: {self._folder} has no transformer of this width, so it starts from scratch")
            return
        earlier_nums = self.bundle.retrieval.items.nums_of(whole(pq.read_table(items, columns=[ID])[ID]))
        self._say_kept(section, weights.carry_embeddings(self.bundle.encoder, learner, encoder, earlier_nums))
        weights.carry_layers(learner)

    def _say_kept(self, section: str, count: int) -> None:
        say(f"{section}: {count:,} ids keep their embeddings from {self._folder}")
