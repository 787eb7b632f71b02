"""The places in a run folder, and the lock that gives it one writer."""

import fcntl
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tiercel.errors import InputError
from tiercel.store import ownership
from tiercel.store.publishing import recover, remove_leftovers, set_aside

_MODEL_SECTIONS = ("retrieval", "sequence", "ranking")


class RunFolder:
    """The paths of one job's outputs. Anything else in the folder is the user's, and is left alone."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.processed = self.root / "processed"
        self.checkpoints = self.root / "checkpoints"
        self.bundle = self.root / "bundle"
        self.metrics = self.root / "metrics.json"
        self.report = self.root / "report.html"
        self.tensorboard = self.root / "tensorboard"
        self.workers = self.root / "workers"
        self.inputs = self.root / "inputs"
        self.tuning = self.root / "tuning"

    @property
    def replaced_folders(self) -> tuple[Path, ...]:
        """Those that a run replaces whole."""
        return self.processed, self.bundle, self.tensorboard, self.workers

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Become the folder's one writer. Refused if a run would replace anything that Tiercel did not write.

        The kernel frees the lock when its holder dies, so none is ever stale.
        """
        path = self.root / ".lock"
        try:
            if not path.exists():
                self._check_ownership()  # so that a refusal leaves no lock file among the user's own
            if os.path.lexists(path) and not ownership.is_our_lock(path):
                raise _not_ours(path)
            self.root.mkdir(parents=True, exist_ok=True)
            file = path.open("a+")
        except (PermissionError, FileExistsError, NotADirectoryError) as error:
            raise InputError(f"Cannot use {self.root}: {error.strerror}. Choose another --run-dir.") from None
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.seek(0)
                holder = file.read().strip() or "another process"
                raise InputError(f"{self.root} is in use by {holder}. Wait for it, or use another --run-dir.") from None
            self._check_ownership()
            file.truncate(0)
            print(f"process {os.getpid()} on {socket.gethostname()}", file=file, flush=True)
            for folder in (self.processed, self.bundle):
                recover(folder.resolve())
                remove_leftovers(folder.resolve())
            yield

    def clear(self) -> None:
        """Remove what runs wrote here, and the folder if that empties it. Does nothing if a user's file is among it."""
        if not self.root.is_dir() or next(self._foreign_files(), None):
            return
        with self.lock():
            for folder in (*self.replaced_folders, *self._checkpoint_folders()):
                shutil.rmtree(folder, ignore_errors=True)
            for path in (self.metrics, self.report, self.root / ".lock"):
                path.unlink(missing_ok=True)
        for folder in (*self._model_folders(), self.checkpoints, self.root):
            with suppress(OSError):
                folder.rmdir()

    def _model_folders(self) -> list[Path]:
        return [path for path in self.checkpoints.glob("*") if path.name.partition("-")[0] in _MODEL_SECTIONS]

    def _checkpoint_folders(self) -> list[Path]:
        return [path for model in self._model_folders() for path in model.glob("[0-9]*") if path.name.isdigit()]

    def _check_ownership(self) -> None:
        if foreign := next(self._foreign_files(), None):
            raise _not_ours(foreign)

    def _foreign_files(self) -> Iterator[Path]:
        for folder in self.replaced_folders:
            yield from ownership.foreign_files(folder, folder.name)
            yield from ownership.foreign_files(set_aside(folder.resolve()), folder.name)
        if self.workers.is_symlink():  # it is removed and made again, where the others are written through a link
            yield self.workers
        if self.metrics.exists() and not ownership.is_our_metrics(self.metrics, self.bundle):
            yield self.metrics
        if self.report.exists() and not ownership.is_our_report(self.report):
            yield self.report
        # Training deletes only a model's numbered folders, so other files may stay in `checkpoints`.
        yield from (path for path in (self.checkpoints, *self._model_folders()) if path.is_file())
        for path in self._checkpoint_folders():
            yield from ownership.foreign_files(path, "checkpoint")


def _not_ours(path: Path) -> InputError:
    return InputError(f"Tiercel did not write {path}, and a run would replace it. Move it, or use another --run-dir.")
