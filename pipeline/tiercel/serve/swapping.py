"""Follows the bundle's folder. A new bundle takes over once it is verified and warm; until then the old one answers."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tiercel.errors import InputError
from tiercel.progress import say
from tiercel.serve.answers import Answers
from tiercel.serve.telemetry import Telemetry

POLL_SECONDS = 1.0


class LiveBundle:
    def __init__(self, folder: Path, preload: bool = False) -> None:
        self._folder = folder.absolute()  # not resolved: turning a symbolic link is one way to swap
        self._listing = _listing(self._folder)
        self.answers = Answers(folder)
        self.answers.warm_up(preload)
        self.swap_refused = False
        self.telemetry = Telemetry(self.answers.bundle.files.fingerprint)

    @contextmanager
    def following(self) -> Iterator[None]:
        stop = threading.Event()

        def follow() -> None:
            while not stop.wait(POLL_SECONDS):
                self.refresh()

        thread = threading.Thread(target=follow, name="follow-bundle")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def refresh(self) -> None:
        """A copy that is still under way fails its checksums, and is tried again when it has changed."""
        listing = _listing(self._folder)
        if listing == self._listing:
            return
        self._listing, old = listing, self.answers.bundle
        try:
            answers = Answers(self._folder)
            new = answers.bundle
            if old.can_recommend > new.can_recommend or old.can_score > new.can_score:
                raise InputError("The new bundle lacks a model that clients may be using. Restart to serve it.")
            answers.warm_up(old.has_loaded_models)
        except Exception as error:  # whatever is wrong with the new bundle, the old one still works
            self.swap_refused = True
            self.telemetry.swap_refused()
            say(f"Still serving the bundle {old.files.fingerprint}. {error}")
        else:
            self.answers, self.swap_refused = answers, False
            self.telemetry.swapped(new.files.fingerprint)
            say(f"Now serving the bundle {new.files.fingerprint}.")


def _listing(folder: Path) -> set[tuple[str, int, int, int]]:
    files = set()
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                status = path.stat()
                files.add((str(path), status.st_ino, status.st_size, status.st_ctime_ns))
    return files
