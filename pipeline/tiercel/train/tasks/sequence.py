"""Training the sequence encoder, bringing it up to date, and saving it."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiercel.bundle import layout
from tiercel.bundle.sequence import encode_timelines, write_settings
from tiercel.errors import InputError
from tiercel.frameworks.interface import Learner
from tiercel.job.schema import SequenceEncoder
from tiercel.loader.arrays import Batch
from tiercel.loader.scheduled import ScheduledLoader, open_dataset
from tiercel.models.sequence import SequenceProblem
from tiercel.models.sequence_rows import SequenceRows, sequence_rows
from tiercel.models.sequence_settings import MOST_EVENTS, MOST_EVENTS_ON_A_GPU, SequenceSettings, sequence_settings
from tiercel.store.manifest import make_key
from tiercel.store.processed import TRUTH
from tiercel.store.timelines import Timelines
from tiercel.train.data import TrainingData
from tiercel.train.loop.preparation import run_in_pieces, within_memory
from tiercel.train.loop.trainer import Monitor, State, Trainer, learning_results
from tiercel.train.session import Session
from tiercel.train.tasks.sequence_carry import carry_weights

NAME = "sequence"
_SECTION = "retrieval.sequence"


class SequenceTask:
    """Every worker calls `train` and `catch_up`, and `train` comes first. Any worker may call the rest alone."""

    learner: Learner
    settings: SequenceSettings

    def __init__(self, session: Session, data: TrainingData, section: SequenceEncoder, include_seen: bool) -> None:
        self._session, self._data, self._section, self._include_seen = session, data, section, include_seen
        self._key = session.data_key  # stands for all that has shaped the present weights
        self._trained_epochs = 0
        self._item_vectors: np.ndarray | None = None

    def train(self, measure: Callable[[], float] | None) -> dict[str, Any]:
        """Learn from the training split, until `measure` stops rising. Returns how it went, for metrics.json."""
        session, timelines = self._session, self._timelines(self._data, splits=1)
        judged_events = _judged_events(self._data) if measure else None
        on_gpu = session.framework.gpu is not None
        self.settings = sequence_settings(self._section, timelines, judged_events, session.workers.size, on_gpu)
        monitor = Monitor("ndcg@10", partial(self._measured, measure), True) if measure else None
        state, rows = self._fit(NAME, self._data, timelines, self.settings, monitor)
        self._trained_epochs = state.best_epoch
        results = learning_results(state, self.settings, monitor)
        speed = results["rows_per_second"]
        return results | {"events_per_second": speed and speed * rows.events / len(rows)}

    def catch_up(self, data: TrainingData, splits: int, name: str) -> None:
        """Train briefly on the first so many splits of `data`, from the present weights, with checkpoints `name`."""
        settings = self.settings.for_catching_up(self._trained_epochs)
        self._key = make_key(self._key, splits, self._trained_epochs)
        self._fit(name, data, self._timelines(data, splits), settings, None)

    def item_vectors(self) -> np.ndarray:
        """[items, dim], by item_num. The array is kept until the weights change, so do not write to it."""
        if self._item_vectors is None:
            self._item_vectors = run_in_pieces(self._session, self.learner, "item", self._problem.catalogue)["vector"]
        return self._item_vectors

    def user_vectors(self, timelines: Timelines) -> np.ndarray:
        """[users, dim], whose product with an item's vector is its logit. A user without events has zeros."""

        def network(events: Batch) -> Batch:
            self._session.heartbeat.beat()
            return self.learner.run("sequence", events)

        return encode_timelines(network, timelines, self.item_vectors(), self.settings.length)

    def export(self, bundle: Path) -> None:
        """Save the transformer and the network for items. The caller stores `item_vectors`."""
        self.learner.export("sequence", bundle / layout.SEQUENCE_MODEL)
        write_settings(bundle / layout.SEQUENCE_MODEL, self.settings.length)
        self._session.heartbeat.beat()
        self.learner.export("item", bundle / layout.SEQUENCE_ITEM_MODEL)

    def _measured(self, measure: Callable[[], float]) -> float:
        self._item_vectors = None
        return measure()

    def _timelines(self, data: TrainingData, splits: int) -> Timelines:
        self._session.heartbeat.enter(f"{NAME}, reading the timelines", patient=True)
        return data.timelines(splits, MOST_EVENTS_ON_A_GPU if self._session.framework.gpu else MOST_EVENTS)

    def _fit(
        self, name: str, data: TrainingData, timelines: Timelines, settings: SequenceSettings, monitor: Monitor | None
    ) -> tuple[State, SequenceRows]:
        """Builds a learner for these timelines, which takes over the weights of an earlier one, and trains it."""
        session, include_seen = self._session, self._include_seen
        rows = sequence_rows(
            timelines, settings.length, settings.horizon, include_seen, settings.batch_size, session.seed
        )
        counts = np.bincount(timelines.item_nums, minlength=len(next(iter(data.catalogue.values()))))
        problem = SequenceProblem(data.schema, settings, data.catalogue, counts, rows, include_seen, session.seed)
        self._key, self._item_vectors = make_key(self._key, name, settings.identity(), include_seen, rows.events), None
        with (
            within_memory(session, _SECTION, problem.features, settings),
            tempfile.TemporaryDirectory(prefix="tiercel-sequence-") as folder,
        ):
            learner = session.framework.learner(problem)
            if self._trained_epochs:
                carry_weights(self.learner, self._data.encoder, learner, data.encoder)
            self.learner, self._problem, self._data = learner, problem, data
            state = Trainer(session, name, self._key, learner, self._loader(rows, Path(folder))).fit(monitor)
        self._item_vectors = None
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
    path = data.view.queries("valid")
    if not path.exists():
        return 1.0
    return pc.mean(pc.list_value_length(pq.read_table(path, columns=[TRUTH])[TRUTH])).as_py() or 1.0
