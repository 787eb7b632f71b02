"""The one training loop: steps, validation, early stopping, checkpoints and resuming."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tiercel import progress
from tiercel.errors import Interrupted, TiercelError
from tiercel.frameworks.tensorflow.learner import Learner
from tiercel.frameworks.tensorflow.loader import Loader
from tiercel.frameworks.tensorflow.step import Step
from tiercel.models.settings import Settings
from tiercel.train.loop.checkpoints import Checkpoints
from tiercel.train.loop.interruption import deferred_signals, stop_requested
from tiercel.train.session import Session

WARM_UP_STEPS = 10
_STEPS_PER_EPOCH_AT_MOST = 1 << 32


@dataclass(frozen=True)
class Monitor:
    """The validation figure that early stopping watches. `measure` gives the same on every worker."""

    name: str
    measure: Callable[[], float]
    higher_is_better: bool


@dataclass
class State:
    """Where training stands. With the weights and accumulators, it is all that a checkpoint holds."""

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


class Training:
    def __init__(
        self, session: Session, name: str, key: str, learner: Learner, loader: Loader, settings: Settings
    ) -> None:
        self._session, self._name, self._settings = session, name, settings
        self._learner, self._loader = learner, loader
        self._workers, self._heartbeat = session.workers, session.heartbeat
        self._checkpoints = Checkpoints(session.run.checkpoints / name, key)
        self._step = Step(learner, self._workers, settings.learning_rate, settings.batch_size, session.job.seed)
        self._state = State(self._workers.size)
        self._best: list[np.ndarray] = []  # held by the leader alone, as is the average
        self._average: list[np.ndarray] = []
        self._steps_here = 0
        self._saved_at = time.monotonic()

    def fit(self, monitor: Monitor | None) -> State:
        """Leaves the learner with the weights of its best epoch, on every worker."""
        self._resume()
        state = self._state
        with deferred_signals():
            while not state.finished:
                self._run_epoch()
                self._check_weights()
                self._heartbeat.enter(
                    f"{self._name}, validating epoch {len(state.epochs) + 1}", patient=not state.epochs
                )
                self._close_epoch(monitor)
                self._save()
                self._stop_if(any(self._workers.gather(stop_requested.is_set())))
        return state

    def _run_epoch(self) -> None:
        state, schedule, epoch = self._state, self._loader.schedule, len(self._state.epochs)
        title = f"{self._name}, epoch {epoch + 1} of at most {self._settings.epochs}"
        self._heartbeat.enter(title, patient=not self._steps_here)
        batches = self._loader.arrays(epoch, state.step)
        with closing(batches), progress.step(title, schedule.steps, "steps", state.step) as advance:
            clock = time.perf_counter()
            for batch in batches:
                due = time.monotonic() - self._saved_at > self._session.job.training.checkpoint_seconds
                rows, first_row = schedule.global_rows(state.step), schedule.first_row(state.step, self._workers.rank)
                number = epoch * _STEPS_PER_EPOCH_AT_MOST + state.step
                result = self._step(batch, number, first_row, rows, [stop_requested.is_set(), due])
                if not math.isfinite(result.loss):
                    raise self._diverged(f"the loss became {result.loss} at step {state.step + 1}")
                self._count(rows, result.loss, result.bytes_exchanged, time.perf_counter() - clock)
                if self._steps_here == 1:
                    self._heartbeat.enter(title)
                advance(1)
                stop, due = result.flags
                if stop or due:
                    self._check_weights()
                    self._save()
                    self._stop_if(stop)
                    self._heartbeat.enter(title)
                clock = time.perf_counter()

    def _count(self, rows: int, loss: float, bytes_exchanged: int, seconds: float) -> None:
        state = self._state
        state.step += 1
        state.loss_sum += loss
        state.loss_rows += rows
        state.bytes_per_step = max(state.bytes_per_step, bytes_exchanged)
        self._steps_here += 1
        if self._steps_here > min(WARM_UP_STEPS, len(self._loader) // 2):
            state.timed_rows += rows
            state.timed_seconds += seconds

    def _close_epoch(self, monitor: Monitor | None) -> None:
        state, settings = self._state, self._settings
        number, loss = len(state.epochs) + 1, state.loss_sum / max(state.loss_rows, 1)
        averages = settings.averaged_epochs > 1 and settings.epochs > 1
        latest = self._copy_weights() if averages else []
        if averages:
            share = 1 / min(number, settings.averaged_epochs)
            self._average = [
                old + share * (new - old) for old, new in zip(self._average or latest, latest, strict=True)
            ]
            self._share(self._learner.variables, self._average)
        valid = monitor.measure() if monitor else None
        state.epochs.append({"epoch": number, "loss": loss, "valid": valid})
        state.step, state.loss_sum, state.loss_rows = 0, 0.0, 0
        verdict = f", {monitor.name} {valid:.4f}" if monitor else ""
        progress.say(f"{self._name}, epoch {number}: loss {loss:.4f}{verdict}")

        best = state.epochs[state.best_epoch - 1]["valid"]
        if monitor is None or number == 1 or (valid > best if monitor.higher_is_better else valid < best):
            state.best_epoch = number
        state.finished = number >= settings.epochs or number - state.best_epoch >= settings.patience
        if state.finished:
            if state.best_epoch < number:
                self._share(self._learner.variables, self._best)
            return
        if monitor and state.best_epoch == number:
            self._best = self._copy_weights()
        if averages:
            self._share(self._learner.variables, latest)

    def _copy_weights(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self._learner.variables] if self._workers.leads else []

    def _resume(self) -> None:
        """The leader's weights go to all before the first step, whether they are new or from a checkpoint."""
        self._heartbeat.enter(f"{self._name}, sharing the first weights", patient=True)
        saved, arrays = (self._checkpoints.latest() if self._workers.leads else None) or (None, {})
        if saved and saved["finished"] and self._session.retraining and saved["workers"] != self._workers.size:
            saved, arrays = None, {}
        saved = self._workers.broadcast(saved)
        self._share(self._learner.variables, arrays.get("weights"))
        if saved is None:
            return
        state = self._state = State(**saved)
        if state.finished:
            progress.say(f"{self._name}: already trained")
            return
        self._share(self._step.accumulators, arrays.get("accumulators"))
        self._best, self._average = arrays.get("best", []), arrays.get("average", [])
        if state.workers != self._workers.size:
            # Another number of ranks deals a window's rows differently, so the window starts again and none is missed.
            schedule = self._loader.schedule
            state.step = min(state.step, schedule.steps - 1) // schedule.steps_per_window * schedule.steps_per_window
            state.workers, state.timed_rows, state.timed_seconds = self._workers.size, 0, 0.0
        progress.say(f"{self._name}: resuming at epoch {len(state.epochs) + 1}, step {state.step}")

    def _share(self, variables: list[Any], values: list[np.ndarray] | None) -> None:
        """Set every worker's variables to the leader's `values`, or else to the leader's variables."""
        for position, variable in enumerate(variables):
            if values or self._workers.size > 1:
                value = values[position] if values else np.array(variable.numpy())
                self._workers.broadcast_into(value)
                variable.assign(value)
                self._heartbeat.beat()

    def _save(self) -> None:
        self._heartbeat.enter(f"{self._name}, writing a checkpoint")
        if self._workers.leads:
            arrays = {"weights": [np.asarray(variable.value()) for variable in self._learner.variables]}
            if not self._state.finished:
                accumulators = [np.asarray(accumulator.value()) for accumulator in self._step.accumulators]
                arrays |= {"accumulators": accumulators, "best": self._best, "average": self._average}
            self._checkpoints.save(asdict(self._state), arrays, self._heartbeat.beat)
        self._workers.gather(None)
        self._saved_at = time.monotonic()

    def _stop_if(self, stop: bool) -> None:
        if stop:
            stop_requested.clear()
            raise Interrupted("Stopped after a checkpoint. Run the same command again to resume.")

    def _check_weights(self) -> None:
        """A finite loss does not prove finite weights."""
        for variable in self._learner.variables:
            if not np.isfinite(np.asarray(variable.value()).sum()):
                raise self._diverged(f"the weights `{variable.name}` stopped being finite")

    def _diverged(self, what: str) -> TiercelError:
        return TiercelError(
            f"Training diverged in {self._name}, epoch {len(self._state.epochs) + 1}: {what}. The inputs were finite, "
            f"so lower `learning_rate` (now {self._settings.learning_rate:g})."
        )


def learning_results(state: State, settings: Settings, monitor: Monitor | None) -> dict[str, Any]:
    return {
        "model": settings.model,
        "settings": asdict(settings),
        "monitor": monitor.name if monitor else None,
        "best_epoch": state.best_epoch,
        "epochs": state.epochs,
        "rows_per_second": state.timed_rows / state.timed_seconds if state.timed_seconds else None,
        "bytes_per_step": state.bytes_per_step,
    }
