"""Where Dask tasks run: on this machine's threads, as Arrow and NumPy release the GIL, or on a cluster."""

import asyncio
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import dask
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.system import CPU_COUNT

from tiercel import progress
from tiercel.errors import InputError, TiercelError
from tiercel.ops.fitting import merge_tree

Item = TypeVar("Item")
Result = TypeVar("Result")

CONNECT_SECONDS = 15
WAIT_FOR_WORKER_SECONDS = 60
_POLL_SECONDS = 1.0


def constant(value: object) -> Delayed:
    """One node for a value that many tasks use, which Dask neither searches nor hashes."""
    return dask.delayed(partial(_identity, value), pure=False)()


def _identity(value: object) -> object:
    return value


def _call(function: Callable[..., Any], item: object) -> object:
    return function(item)


def _is_done(result: object) -> bool:
    return True


def tasks_of(function: Callable[[Item], Any], items: Sequence[Item]) -> list[Delayed]:
    """A Dask task for each item. The function is sent to a worker once.

    Dask starts tasks in the order of their keys, from one end or the other by its version. Numbered keys thus run
    items of one size side by side, where random ones could leave a long task to run alone at the end.
    """
    shared, name = constant(function), f"task-{uuid.uuid4().hex}"
    return [
        dask.delayed(partial(_call, item=item), pure=False)(shared, dask_key_name=f"{name}-{number:09}")
        for number, item in enumerate(items)
    ]


class Threads:
    """Runs tasks on this machine's cores."""

    def check_shared(self, folder: Path) -> None:
        """Raise unless every worker has Tiercel and can see the folder."""

    def compute(self, title: str, result: Delayed, steps: Sequence[Delayed], rows: Sequence[int]) -> Any:
        """Compute `result`, showing each of `steps` as so many rows done."""
        sizes = {step.key: size for step, size in zip(steps, rows, strict=True)}
        with (
            progress.step(title, sum(rows)) as advance,
            Callback(posttask=lambda key, *_: advance(sizes.get(key, 0))),
            _joined_pool() as pool,
        ):
            return result.compute(scheduler="threads", pool=pool, optimize_graph=False)

    def map(
        self, title: str, function: Callable[[Item], Result], items: Sequence[Item], rows: Sequence[int] = ()
    ) -> list[Result]:
        """The results in the order of `items`, of which each stands for so many `rows` of progress, or for one."""
        tasks = tasks_of(function, items)
        return self.compute(title, dask.delayed(list)(tasks), tasks, rows or [1] * len(tasks))

    def call(self, title: str, function: Callable[[], Result]) -> Result:
        """For work that cannot be divided, and that would take a cluster's client more time the more events it has."""
        return self.map(title, lambda _: function(), [None])[0]

    def fold(
        self,
        title: str,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        rows: Sequence[int],
        merge: Callable[[list[Result]], Result],
        finish: Callable[[Result], Any] | None = None,
    ) -> Any:
        """As `map`, with the results merged in order, and then given to `finish`."""
        tasks = tasks_of(function, items)
        result = dask.delayed(_call)(constant(finish or _identity), merge_tree(tasks, merge))
        return self.compute(title, result, tasks, rows)


@contextmanager
def _joined_pool() -> Iterator[ThreadPoolExecutor]:
    """After a failure, no task is left writing into a folder that is being removed."""
    pool = ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


class Cluster(Threads):
    """Dask runs again whatever a lost worker held, so every task is safe to repeat."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def check_shared(self, folder: Path) -> None:
        """Raise unless every worker has Tiercel and can see the folder."""
        installed = self.client.run(lambda: bool(find_spec("tiercel")), on_error="ignore")
        installed["its scheduler"] = self.client.run_on_scheduler(lambda: bool(find_spec("tiercel")))
        lacking = [name for name, found in installed.items() if not found]
        if lacking:
            raise InputError(
                f"The Dask cluster lacks Tiercel on {lacking[0]}. Start it from an environment like this one."
            )
        seen = self.client.run(os.path.isdir, str(folder), on_error="ignore")
        blind = [worker for worker, found in seen.items() if not found]
        if blind:
            raise InputError(
                f"The Dask worker {blind[0]} cannot see {folder.parent.parent}. "
                "Put the inputs and --run-dir on a file system that every worker mounts at the same path."
            )

    def compute(self, title: str, result: Delayed, steps: Sequence[Delayed], rows: Sequence[int]) -> Any:
        """As for threads. Raises if the scheduler is lost, or if there is no worker for a minute."""
        from distributed import KilledWorker

        # Waiting on a step itself would pin its output in a worker's memory.
        marks = [dask.delayed(_is_done)(step) for step in steps]
        final, *futures = self.client.compute([result, *marks], optimize_graph=False)
        pending = dict(zip(futures, rows, strict=True))
        staffed, ended = time.monotonic(), threading.Event()
        final.add_done_callback(lambda _: ended.set())
        try:
            with progress.step(title, sum(rows)) as advance:
                while not final.done():
                    advance(sum(pending.pop(future) for future in list(pending) if future.done()))
                    if self._has_workers():
                        staffed = time.monotonic()
                    elif time.monotonic() - staffed > WAIT_FOR_WORKER_SECONDS:
                        raise TiercelError(
                            f"The Dask cluster has had no worker for {WAIT_FOR_WORKER_SECONDS} s. "
                            "Start one with `dask worker ADDRESS`, and run this again."
                        )
                    ended.wait(_POLL_SECONDS)
            if final.cancelled():
                raise _scheduler_lost()
            return final.result()
        except KilledWorker as error:
            raise TiercelError(f"A task killed every Dask worker that ran it; give them more memory. {error}") from None

    def _has_workers(self) -> bool:
        if self.client.status != "running":
            raise _scheduler_lost()
        try:
            return bool(self.client.sync(self.client.scheduler.ncores, callback_timeout=WAIT_FOR_WORKER_SECONDS))
        except (OSError, asyncio.TimeoutError):
            raise _scheduler_lost() from None


def _scheduler_lost() -> TiercelError:
    return TiercelError("The connection to the Dask scheduler was lost. Restart it, and run this again.")


@contextmanager
def open_scheduler(address: str | None) -> Iterator[Threads]:
    """The Dask cluster at `address`, or without one, threads."""
    if address is None:
        yield Threads()
        return
    from distributed import Client

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Run `dask scheduler`, or drop --scheduler."
        ) from None
    try:
        yield Cluster(client)
    finally:
        client.close()
