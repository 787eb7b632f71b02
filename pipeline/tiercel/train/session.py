"""What every part of one training run shares."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from tiercel import progress
from tiercel.frameworks.interface import Framework
from tiercel.frameworks.workers import Workers
from tiercel.job.schema import ModelSection, SequenceEncoder
from tiercel.ranking.ordering import Ordering
from tiercel.signals.interface import on_this_machine
from tiercel.train.loop.memory import free_host_bytes
from tiercel.train.loop.warm_start import EarlierModel
from tiercel.train.watchdog.heartbeat import Heartbeat

T = TypeVar("T")
S = TypeVar("S", bound=ModelSection | SequenceEncoder)
BYTES_AN_EVENT = 200  # at the peak of any signal's fit, or of making the transformer's rows


@dataclass
class Session:
    """One worker's view of a run."""

    framework: Framework
    checkpoints: Path
    seed: int = 0
    checkpoint_seconds: float = float("inf")
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    data_key: str = ""  # stands for the processed data, the seed, the framework and any warm start
    retraining: bool = False  # the job was finished before, by another number of workers
    earlier: EarlierModel | None = None  # the model of a warm start, which only the leader opens
    earlier_metrics: dict[str, Any] = field(default_factory=dict)
    earlier_ordering: Ordering | None = None
    spoilt_splits: tuple[str, ...] = ()  # held-out ones that the earlier model has learnt from
    scratch: Path | None = None  # for large copies. All workers share it.
    shard_embeddings: str | bool = "auto"
    warnings: list[str] = field(default_factory=list)
    _free_bytes: int | None = None

    @property
    def workers(self) -> Workers:
        """The group that this worker belongs to."""
        return self.framework.workers

    def on_the_leader(self, phase: str, work: Callable[[], T]) -> T:
        """Every worker calls this, and gets the result of the leader's `work`."""
        self.heartbeat.enter(phase, patient=True)
        return self.workers.broadcast(work() if self.workers.leads else None)

    def divided(self, title: str, work: Callable[[Any], T], pieces: Sequence[Any]) -> list[T]:
        """Every worker calls this, does its share of the pieces in threads, and gets all their results in order."""
        rank, size = self.workers.rank, self.workers.size
        self.heartbeat.enter(title, patient=True)
        shares = self.workers.gather(on_this_machine(title, work, pieces[rank::size]))
        return [shares[number % size][number // size] for number in range(len(pieces))]

    def most_events(self, each: int) -> int:
        """How many events to learn from: so many for each worker, as far as every one can hold them all."""
        if self._free_bytes is None:  # Asked once, so that every fit of a run has the same bound.
            self._free_bytes = min(self.workers.gather(free_host_bytes(self.workers.local_size)))
        return each * max(1, min(self.workers.size, self._free_bytes // (BYTES_AN_EVENT * each)))

    def counted(
        self, pieces: Iterable[T], total: int, unit: str = "rows", size: Callable[[Any], int] = len
    ) -> Iterator[T]:
        """As `progress.counted`, under the name of the present phase."""
        return progress.counted(self.heartbeat.phase, pieces, total, unit, size)

    def with_inherited_epochs(self, section: S, *keys: str) -> S:
        """For want of validation: as many as were best for the earlier model, under `keys` of its metrics."""
        results = self.earlier_metrics
        for key in keys:
            results = results.get(key, {})
        return cast(S, section.model_copy(update={"epochs": section.epochs or results.get("best_epoch")}))

    def warn(self, text: str) -> None:
        """Say it now, and keep it for the report."""
        if text not in self.warnings:
            self.warnings.append(text)
            progress.say(f"warning: {text}")
