"""The one training loop: steps, validation, early stopping, checkpoints and resuming."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tiercel import progress
from tiercel.errors import Interrupted, TiercelError
from tiercel.frameworks.interface import Learner, Position, Report, ShardedWeight, Weight
from tiercel.loader.scheduled import ScheduledLoader
from tiercel.migrations.checkpoints import with_later_weights
from tiercel.models.optimizers import Optimizer
from tiercel.models.settings import Settings
from tiercel.store.mapped import copied
from tiercel.train.loop.checkpoints import Checkpoints
from tiercel.train.loop.interruption import deferred_signals, stop_requested
from tiercel.train.loop.weight_copies import copies, moved_towards, publish, share
from tiercel.train.session import Session

WARM_UP_STEPS = 10


@dataclass(frozen=True)
class Monitor:
    """The validation figure that early stopping watches. `measure` gives the same on every worker."""

    name: str
    measure: Callable[[], float]
    higher_is_better: bool
    least_gain: float = 0.0  # of a rising figure, as a share of it
    untrained: tuple[float, ...] = ()  # the figure before the first epoch, if it is known

    def has_levelled_off(self, figures: list[float], patience: int) -> bool:
        """Whether the last so many epochs brought no gain on the earlier ones that is worth their time."""
        earlier, latest = [*self.untrained, *figures][:-patience], figures[-patience:]
        if not earlier:
            return False
        return (
            max(latest) <= max(earlier) * (1 + self.least_gain)
            if self.higher_is_better
            else min(latest) >= min(earlier)
        )


@dataclass
class State:
    """Where training stands. With the weights and the optimizer's slots, it is all that a checkpoint holds."""

    workers: int
    step: int = 0  # within the epoch
    loss_sum: float = 0.0
    loss_rows: int = 0
    epochs: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    finished: bool = False
    timed_rows: int = 0
    timed_seconds: float = 0.0
    bytes_per_step: int = 0


class Trainer:
    """Trains one learner. `key` stands for all that a checkpoint called `name` has to share to be resumed."""

    def __init__(self, session: Session, name: str, key: str, learner: Learner, loader: ScheduledLoader) -> None:
        self._session, self._name, self._settings = session, name, learner.problem.settings
        self._learner, self._loader = learner, loader
        self._workers, self._heartbeat = session.workers, session.heartbeat
        self._checkpoints = Checkpoints(session.checkpoints / name, key)
        self._step = session.framework.step(learner, Optimizer.of(learner.problem))
        self._state = State(self._workers.size)
        self._best: list[np.ndarray] = []  # held by the leader alone, as is the average
        self._average: list[np.ndarray] = []
        self._warm_up_steps = min(WARM_UP_STEPS, len(loader) // 2)
        self._steps_here = 0  # in this process
        self._saved_at = time.monotonic()

    def fit(self, monitor: Monitor | None) -> State:
        """Leaves the learner with the weights of its best epoch, on every worker."""
        self._resume()
        state = self._state
        with deferred_signals():
            while not state.finished:
                self._run_epoch()
                self._check_weights()
                share(
                    self._session, self._learner.statistics, None
                )  # Each worker has updated its own, from its own rows.
                phase = f"{self._name}, validating epoch {len(state.epochs) + 1}"
                self._heartbeat.enter(phase, patient=not state.epochs)
                self._close_epoch(monitor)
                self._save()
                self._stop_if(any(self._workers.gather(stop_requested.is_set())))
        publish(self._session, self._learner.weights)
        return state

    def _run_epoch(self) -> None:
        state, schedule, epoch = self._state, self._loader.schedule, len(self._state.epochs)
        title = f"{self._name}, epoch {epoch + 1} of at most {self._settings.epochs}"
        self._heartbeat.enter(title, patient=not self._steps_here)
        batches = self._step.batches(self._loader, epoch, state.step)
        with closing(batches), progress.step(title, schedule.steps, "steps", state.step) as advance:
            clock, steps, rows = time.perf_counter(), 0, 0  # since the last report
            for batch in batches:
                position = self._position(epoch)
                due = time.monotonic() - self._saved_at > self._session.checkpoint_seconds
                self._step(batch, position, [stop_requested.is_set(), due])
                state.step, self._steps_here = state.step + 1, self._steps_here + 1
                steps, rows = steps + 1, rows + position.rows
                if not self._report_is_due(steps):
                    continue
                report = self._step.report()
                self._count(report, rows, time.perf_counter() - clock)
                if self._steps_here == 1:
                    self._heartbeat.enter(title)
                advance(steps)
                if any(report.flags):
                    self._check_weights()
                    self._save()
                    self._stop_if(report.flags[0])
                    self._heartbeat.enter(title)
                clock, steps, rows = time.perf_counter(), 0, 0

    def _position(self, epoch: int) -> Position:
        schedule, step = self._loader.schedule, self._state.step
        first_row = schedule.first_row(step, self._workers.rank)
        return Position(epoch, step, epoch * schedule.steps + step + 1, first_row, schedule.global_rows(step))

    def _report_is_due(self, steps: int) -> bool:
        """It depends on counts alone, so every worker asks at the same steps."""
        is_last = self._state.step == len(self._loader)
        is_early = self._steps_here <= max(self._warm_up_steps, 1)
        return is_last or is_early or steps >= self._session.framework.steps_between_reports

    def _count(self, report: Report, rows: int, seconds: float) -> None:
        state = self._state
        if not math.isfinite(report.loss):
            raise self._diverged(f"the loss became {report.loss} by step {state.step}")
        state.loss_sum += report.loss
        state.loss_rows += rows
        state.bytes_per_step = max(state.bytes_per_step, report.bytes_per_step)
        if self._steps_here > self._warm_up_steps:
            state.timed_rows += rows
            state.timed_seconds += seconds

    def _close_epoch(self, monitor: Monitor | None) -> None:
        session, state, settings, weights = self._session, self._state, self._settings, self._learner.weights
        number, loss = len(state.epochs) + 1, state.loss_sum / max(state.loss_rows, 1)
        averages = settings.averaged_epochs > 1 and settings.epochs > 1
        latest = copies(session, weights) if averages else []
        if averages:
            step = 1 / min(number, settings.averaged_epochs)
            pairs = zip(self._average or latest, latest, strict=True)
            self._average = [new if old is new else moved_towards(session, old, new, step) for old, new in pairs]
            share(session, weights, self._average)
        publish(session, weights)
        valid = monitor.measure() if monitor else None
        state.epochs.append({"epoch": number, "loss": loss, "valid": valid})
        state.step, state.loss_sum, state.loss_rows = 0, 0.0, 0
        verdict = f", {monitor.name} {valid:.4f}" if monitor else ""
        progress.say(f"{self._name}, epoch {number}: loss {loss:.4f}{verdict}")

        best = state.epochs[state.best_epoch - 1]["valid"]
        if monitor is None or number == 1 or (valid > best if monitor.higher_is_better else valid < best):
            state.best_epoch = number
        figures = [epoch["valid"] for epoch in state.epochs]
        state.finished = number >= settings.epochs or bool(
            monitor and monitor.has_levelled_off(figures, settings.patience)
        )
        if state.finished:
            if state.best_epoch < number:
                share(session, weights, self._best)
            return
        if monitor and state.best_epoch == number:
            self._best = self._average if averages else copies(session, weights)
        if averages:
            share(session, weights, latest)

    def _resume(self) -> None:
        """The leader's weights go to all before the first step, whether they are new or from a checkpoint."""
        self._heartbeat.enter(f"{self._name}, sharing the first weights", patient=True)
        session, found = self._session, self._checkpoints.latest() if self._workers.leads else None
        if found and found.state["finished"] and session.retraining and found.state["workers"] != self._workers.size:
            found = None
        arrays = found.arrays if found else {}
        in_shards = [(group, n) for group, own in arrays.items() for n, array in enumerate(own) if array is None]
        saved, in_shards, shards = self._workers.broadcast((found and found.state, in_shards, found and found.shards))
        if in_shards:
            self._heartbeat.enter(f"{self._name}, reading the shards", patient=True)
            session.framework.load_shards(shards, {f"{group}-{n}": self._groups[group][n] for group, n in in_shards})
        share(session, self._learner.weights, arrays.get("weights"))
        if saved is None:
            return
        state = self._state = State(**saved)
        if state.finished:
            progress.say(f"{self._name}: already trained")
            return
        share(session, self._step.slots, arrays.get("accumulators"))
        # They outlive the checkpoint that they are mapped from.
        kept = (
            [copied(own, session.scratch) for own in arrays.get(name, []) if own is not None]
            for name in ("best", "average")
        )
        shapes = [weight.shape for weight in self._learner.weights]
        self._best, self._average = (with_later_weights(own, shapes) for own in kept)
        if state.workers != self._workers.size:
            # Another number of ranks deals a window's rows differently, so the window starts again and none is missed.
            schedule = self._loader.schedule
            state.step = min(state.step, schedule.steps - 1) // schedule.steps_per_window * schedule.steps_per_window
            state.workers, state.timed_rows, state.timed_seconds = self._workers.size, 0, 0.0
        progress.say(f"{self._name}: resuming at epoch {len(state.epochs) + 1}, step {state.step}")

    @property
    def _groups(self) -> dict[str, list[Weight]]:
        """By their names in a checkpoint."""
        return {"weights": self._learner.weights, "accumulators": self._step.slots}

    def _save(self) -> None:
        groups = {"weights": self._learner.weights} if self._state.finished else self._groups
        sharded = {
            f"{name}-{n}": own
            for name in groups
            for n, own in enumerate(groups[name])
            if isinstance(own, ShardedWeight)
        }
        self._heartbeat.enter(f"{self._name}, writing a checkpoint", patient=bool(sharded))

        def write_shards(folder: Path | None) -> None:
            if sharded:
                self._session.framework.save_shards(self._workers.broadcast(folder), sharded)

        if self._workers.leads:
            arrays: dict[str, list[Any]] = {
                name: [None if isinstance(own, ShardedWeight) else own.rows() for own in groups[name]]
                for name in groups
            }
            arrays |= {} if self._state.finished else {"best": self._best, "average": self._average}
            self._checkpoints.save(asdict(self._state), arrays, self._heartbeat.beat, write_shards)
        else:
            write_shards(None)
        self._workers.gather(None)
        self._saved_at = time.monotonic()

    def _stop_if(self, stop: bool) -> None:
        if stop:
            stop_requested.clear()
            raise Interrupted("Stopped after a checkpoint. Run the same command again to resume.")

    def _check_weights(self) -> None:
        """A finite loss does not prove finite weights."""
        for weight in self._learner.weights:
            if not weight.is_finite():
                raise self._diverged(f"the weights `{weight.name}` stopped being finite")

    def _diverged(self, what: str) -> TiercelError:
        return TiercelError(
            f"Training diverged in {self._name}, epoch {len(self._state.epochs) + 1}: {what}. The inputs were finite, "
            f"so lower `learning_rate` (now {self._settings.learning_rate:g})."
        )


def learning_results(state: State, settings: Settings, monitor: Monitor | None) -> dict[str, Any]:
    """How the learning went, for metrics.json."""
    return {
        "model": settings.model,
        "settings": asdict(settings),
        "monitor": monitor.name if monitor else None,
        "best_epoch": state.best_epoch,
        "epochs": state.epochs,
        "rows_per_second": state.timed_rows / state.timed_seconds if state.timed_seconds else None,
        "bytes_per_step": state.bytes_per_step,
    }
