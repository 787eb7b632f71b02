"""Training the transformer, bringing it up to date, and saving it."""

import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiercel.bundle import layout
from tiercel.errors import InputError
from tiercel.frameworks.interface import Learner
from tiercel.job.schema import Job
from tiercel.loader.scheduled import ScheduledLoader, open_dataset
from tiercel.models.sequence import SequenceProblem
from tiercel.models.sequence_rows import SequenceRows, sequence_rows
from tiercel.models.sequence_settings import MOST_EVENTS, MOST_EVENTS_ON_A_GPU, SequenceSettings, sequence_settings
from tiercel.signals.interface import Arrays, Networks
from tiercel.signals.sequence import Transformer
from tiercel.store.manifest import make_key
from tiercel.store.processed import SPLITS, TRUTH
from tiercel.store.timelines import Timelines
from tiercel.train.data import TrainingData
from tiercel.train.loop.learnt_weights import LearntWeights, save_weights
from tiercel.train.loop.preparation import run_in_pieces, within_memory
from tiercel.train.loop.trainer import Monitor, State, Trainer, learning_results
from tiercel.train.session import Session
from tiercel.train.tasks.first_blend import LEAST_GAIN

NAME = "sequence"
_SECTION = "retrieval.sequence"


class SequenceTask:
    """As `NetworkTask`. `results` says how the learning went."""

    learner: Learner

    def __init__(
        self, session: Session, data: TrainingData, job: Job, measure: Callable[[Networks], float] | None
    ) -> None:
        assert job.retrieval is not None
        self._session, self._data, self._include_seen = session, data, job.retrieval.include_seen
        # The key stands for all that has shaped the present weights, and the rest of the blend decides when it stops.
        blend = job.retrieval.model_dump(mode="json", exclude={NAME, "catch_up", "index", "rerank"})
        self._key = make_key(session.data_key, blend)
        self._trained_epochs, self._learnt_splits = 0, 1
        timelines, on_gpu = self._timelines(data, splits=1), session.framework.gpu is not None
        self._gap = timelines.usual_gap
        section = job.retrieval.sequence
        judged_events = None if not measure else 1.0 if data.asks_for_next_items else _judged_events(data)
        section = section if measure else session.with_inherited_epochs(section, "retrieval", NAME)
        self.settings = sequence_settings(section, timelines, judged_events, session.workers.size, on_gpu)
        monitor = Monitor("valid lift", lambda: measure(self.networks()), True, LEAST_GAIN, (1.0,)) if measure else None
        state, rows = self._fit(NAME, data, timelines, self.settings, monitor)
        self._trained_epochs = state.best_epoch
        self.results: dict[str, Any] = learning_results(state, self.settings, monitor)
        speed = self.results["rows_per_second"]
        self.results["events_per_second"] = speed and speed * rows.events / len(rows)

    def networks(self) -> Networks:
        """With the weights as they are now."""

        def users(events: Arrays) -> np.ndarray:
            self._session.heartbeat.beat()
            return self.learner.run("sequence", dict(events))["vector"]

        items = cache(lambda: run_in_pieces(self._session, self.learner, "item", self._problem.catalogue)["vector"])
        arrays = {"length": np.array([self.settings.length]), "gap": np.array([self._gap])}
        return Networks(users, items, self._session.framework.search, arrays)

    def catch_up(self, splits: int) -> bool:
        """Train briefly on the first so many splits, from the present weights."""
        if self._data.last_filled(splits) <= self._learnt_splits:
            return False
        self._learnt_splits = splits
        self._continue(self._data, splits, f"{NAME}-catch-up" if splits < len(SPLITS) else f"{NAME}-final")
        return True

    def refit(self, data: TrainingData) -> None:
        """The same on all events, in the codes of `data`."""
        self._continue(data, len(SPLITS), f"{NAME}-refit")

    def export(self, bundle: Path) -> None:
        """Save the transformer, the network for items, and the weights for a warm start."""
        self.learner.export("sequence", bundle / layout.NETWORK.format(Transformer.user_network))
        self._session.heartbeat.beat()
        self.learner.export("item", bundle / layout.NETWORK.format(Transformer.item_network))
        save_weights(bundle, NAME, self.learner)

    def _continue(self, data: TrainingData, splits: int, name: str) -> None:
        settings = self.settings.for_catching_up(self._trained_epochs)
        self._key = make_key(self._key, splits, self._trained_epochs)
        self._fit(name, data, self._timelines(data, splits), settings, None)

    def _timelines(self, data: TrainingData, splits: int) -> Timelines:
        self._session.heartbeat.enter(f"{NAME}, reading the timelines", patient=True)
        most = MOST_EVENTS_ON_A_GPU if self._session.framework.gpu else MOST_EVENTS
        return data.timelines(splits, self._session.most_events(most))

    def _fit(
        self, name: str, data: TrainingData, timelines: Timelines, settings: SequenceSettings, monitor: Monitor | None
    ) -> tuple[State, SequenceRows]:
        """Builds a learner for these timelines, which takes over the weights of an earlier one, and trains it."""
        session, include_seen = self._session, self._include_seen
        rows = sequence_rows(
            timelines, settings.length, settings.horizon, include_seen, settings.batch_size, session.seed, self._gap
        )
        counts = np.bincount(timelines.item_nums, minlength=len(next(iter(data.catalogue.values()))))
        problem = SequenceProblem(data.schema, settings, data.catalogue, counts, rows, include_seen, session.seed)
        self._key = make_key(self._key, name, settings.identity(), include_seen, rows.events)
        with (
            within_memory(session, _SECTION, problem.features, settings),
            tempfile.TemporaryDirectory(prefix="tiercel-sequence-") as folder,
        ):
            learner = session.framework.learner(problem)
            if self._trained_epochs:
                learnt = LearntWeights.of(self.learner)
                learnt.carry_embeddings(self._data.encoder, learner, data.encoder)
                learnt.carry_layers(learner)
            elif session.earlier:
                session.earlier.load_into_transformer(learner, NAME, data.encoder, data.view.items)
            self.learner, self._problem, self._data = learner, problem, data
            state = Trainer(session, name, self._key, learner, self._loader(rows, Path(folder))).fit(monitor)
        return state, rows

    def _loader(self, rows: SequenceRows, folder: Path) -> ScheduledLoader:
        """Each worker writes the same rows for itself, and reads its share of them."""
        session, workers, settings = self._session, self._session.workers, self.settings
        if settings.batch_size < workers.size:
            raise InputError(
                f"`{_SECTION}.batch_size` is global, and {settings.batch_size} rows cannot go round {workers.size} "
                "workers. Raise it."
            )
        offsets = np.arange(len(rows) + 1, dtype=np.int32) * settings.length
        lists = {name: pa.ListArray.from_arrays(offsets, values.reshape(-1)) for name, values in rows.columns.items()}
        pq.write_table(pa.table(lists), folder / "rows.parquet")
        return session.framework.loader(
            open_dataset(folder),
            settings.batch_size,
            seed=session.seed,
            schema=self._problem.inputs,
            global_size=workers.size,
            global_rank=workers.rank,
        )


def _judged_events(data: TrainingData) -> float:
    """How many items a validation user chose on average, which is how far ahead lists are judged."""
    truth = pq.read_table(data.view.queries("valid"), columns=[TRUTH])[TRUTH]
    return pc.mean(pc.list_value_length(truth)).as_py() or 1.0
