"""Training the two towers, bringing them up to date, and saving them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.bundle import layout
from tiercel.frameworks.interface import Learner
from tiercel.job.model_specs import spec_of
from tiercel.job.schema import Job
from tiercel.models.problems import RetrievalProblem
from tiercel.models.settings import retrieval_settings
from tiercel.signals.interface import Arrays, Networks
from tiercel.signals.towers import TYPICAL_USERS, Towers
from tiercel.store.processed import LIKED, PAIR_WEIGHT, REPEAT, SPLITS, WEIGHT
from tiercel.train.data import TrainingData
from tiercel.train.loop.learnt_weights import save_weights
from tiercel.train.loop.preparation import build_learner, fit, run_in_pieces, within_memory
from tiercel.train.loop.trainer import Monitor, learning_results
from tiercel.train.session import Session
from tiercel.train.tasks.catching_up import catch_up

# As shares of a list's figure. In a blend, the other signals already say what the towers' last epochs would add.
LEAST_GAIN, LEAST_GAIN_IN_A_BLEND = 0.005, 0.02


class TowerTask:
    """As `NetworkTask`. `results` says how the learning went."""

    learner: Learner

    def __init__(
        self,
        session: Session,
        data: TrainingData,
        job: Job,
        measure: Callable[[Networks], float] | None,
        is_blended: bool,
    ) -> None:
        assert job.retrieval is not None
        self._session, self._job, self._section = session, job, job.retrieval
        self._predicts_labels = spec_of(job.retrieval.model).predicts_labels
        self._learnt_splits = 1
        counts = data.counts(1, job.retrieval.include_seen).choices
        rows = data.rows("train") if self._predicts_labels else int(counts.sum())
        section = job.retrieval if measure else session.with_inherited_epochs(job.retrieval, "retrieval")
        on_gpu = session.framework.gpu is not None
        self._settings = settings = retrieval_settings(section, rows, len(counts), measure is not None, on_gpu)
        stops_soon = is_blended and not (job.retrieval.epochs or job.retrieval.patience)
        least_gain = LEAST_GAIN_IN_A_BLEND if stops_soon else LEAST_GAIN
        monitor = Monitor("valid ndcg", lambda: measure(self.networks()), True, least_gain) if measure else None
        self.results: dict[str, Any] = self._fit("retrieval", data, counts, monitor)
        self._settings = replace(settings, epochs=self.results["best_epoch"])

    def networks(self) -> Networks:
        """With the weights as they are now."""
        typical = np.empty((0, self._settings.embedding_dim), np.float32)
        typical = typical if self._typical_rows is None else self._user_vectors(self._typical_rows)[:, :-1]
        items = cache(lambda: run_in_pieces(self._session, self.learner, "item", self._data.catalogue)["vector"])
        arrays = {"trained_counts": self._counts, "typical_users": typical}
        return Networks(self._user_vectors, items, self._session.framework.search, arrays)

    def catch_up(self, splits: int) -> bool:
        """A joint model's label head was calibrated on held-out rows, so its weights stay until it has been judged."""
        is_final = splits == len(SPLITS)
        if (self._predicts_labels and not is_final) or self._data.last_filled(splits) <= self._learnt_splits:
            return False
        problem, where = self.learner.problem, self._rows_learnt_from()
        assert isinstance(problem, RetrievalProblem)
        trained_codes = problem.catalogue[problem.item_id][problem.trained_items]

        def wanted(rows: pa.RecordBatch) -> np.ndarray:
            """An item that training never met has no embedding to keep it apart from others."""
            tests = [rows[name].to_numpy(zero_copy_only=False) == value for name, value in where.items()]
            return np.all([np.isin(rows[problem.item_id].to_numpy(), trained_codes), *tests], axis=0)

        name, new = "retrieval-final" if is_final else "retrieval-catch-up", SPLITS[self._learnt_splits : splits]
        catch_up(self._session, self._data, self.learner, name, new, wanted)
        self._learnt_splits = splits
        return True

    def refit(self, data: TrainingData) -> None:
        """Train afresh on all events, for as many epochs as were best."""
        counts = self._data.counts(len(SPLITS), self._section.include_seen).choices
        del self.learner  # Its memory is needed for the new model.
        self._fit("retrieval-refit", data, counts, None)

    def export(self, bundle: Path) -> None:
        """Save both networks, and the weights for a warm start."""
        self.learner.export("query", bundle / layout.NETWORK.format(Towers.user_network))
        self._session.heartbeat.beat()
        self.learner.export("item", bundle / layout.NETWORK.format(Towers.item_network))
        save_weights(bundle, "retrieval", self.learner)

    def _fit(self, name: str, data: TrainingData, counts: np.ndarray, monitor: Monitor | None) -> dict[str, Any]:
        session, settings, self._data, self._counts = self._session, self._settings, data, counts
        targets, where = data.targets if self._predicts_labels else [], self._rows_learnt_from()
        # Where repeats are left out, a user's first event on an item bears the weight of their weightiest.
        weight = (PAIR_WEIGHT if REPEAT in where else WEIGHT) if self._job.events.is_weighted else None
        with within_memory(session, name, data.schema, settings) as shards:
            problem = RetrievalProblem(data.schema, settings, data.catalogue, counts, session.seed, targets, weight)
            self.learner = build_learner(session, problem, ["query", "item"], shards)
            self._typical_rows = data.sample(problem.user_features, TYPICAL_USERS) if self._job.events.time else None
            return learning_results(fit(session, name, data, self.learner, monitor, where), settings, monitor)

    def _user_vectors(self, features: Arrays) -> np.ndarray:
        vectors = run_in_pieces(self._session, self.learner, "query", dict(features))["vector"]
        return np.pad(vectors / np.float32(self._settings.temperature), [(0, 0), (0, 1)], constant_values=1)

    def _rows_learnt_from(self) -> dict[str, int]:
        """Positive rows, and only a user's first on an item unless seen items may be recommended."""
        if self._predicts_labels:
            return {}
        job, label = self._job, self._job.positive_label
        where = {LIKED: 1} if job.events.is_weighted else {label.output: 1} if label else {}
        return where | ({REPEAT: 0} if job.events.time and not self._section.include_seen else {})
