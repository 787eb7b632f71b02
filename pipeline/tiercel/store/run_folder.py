"""The places in a run folder, and the lock that gives it one writer."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tiercel.errors import InputError
from tiercel.store.publishing import recover


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.processed = self.root / "processed"
        self.checkpoints = self.root / "checkpoints"
        self.bundle = self.root / "bundle"
        self.metrics = self.root / "metrics.json"
        self.report = self.root / "report.html"
        self.tensorboard = self.root / "tensorboard"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The kernel frees the lock when its holder dies, so none is ever stale."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            file = (self.root / ".lock").open("a+")
        except (PermissionError, FileExistsError, NotADirectoryError) as error:
            raise InputError(f"Cannot use {self.root}: {error.strerror}. Choose another --run-dir.") from None
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.seek(0)
                holder = file.read().strip() or "another process"
                raise InputError(f"{self.root} is in use by {holder}. Wait for it, or use another --run-dir.") from None
            file.truncate(0)
            print(f"process {os.getpid()} on {socket.gethostname()}", file=file, flush=True)
            for folder in (self.processed, self.bundle):
                recover(folder)
            yield
