"""Follows the bundle's folder. A new bundle takes over once it is verified and warm; until then the old one answers."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tiercel.bundle import layout
from tiercel.bundle.contents import Bundle
from tiercel.errors import InputError
from tiercel.progress import say
from tiercel.serve.answers import Answers
from tiercel.serve.telemetry import Telemetry

POLL_SECONDS = 1.0
# A new bundle that knows less than this share of the old one's ids is from other data. Users come and go faster.
_LEAST_SHARE_KEPT = {"items": 0.5, "users": 0.1}


class LiveBundle:
    """`answers` is that of the newest good bundle in the folder."""

    def __init__(
        self,
        folder: Path,
        preload: bool = False,
        copies: Path | None = None,
        prepare: Callable[[Answers], None] | None = None,
    ) -> None:
        """A live server's `prepare` gets each bundle before it takes over. `copies` is as for `BundleFiles`."""
        unheld = layout.NOT_FOR_LIVE_SERVING if prepare else layout.NOT_FOR_SERVING
        self._open = lambda folder: Answers(Bundle(folder, in_memory=True, copies=copies, unheld=unheld))
        self._prepare = prepare or (lambda _: None)
        self._folder = folder.absolute()  # not resolved: turning a symbolic link is one way to swap
        self._listing = _listing(self._folder)
        self.answers = self._open(folder)
        self.answers.warm_up(preload)
        self._prepare(self.answers)
        self.swap_refused = False
        self.warnings: list[str] = []  # about the last swap
        self.telemetry = Telemetry(self.answers.bundle.files.fingerprint)

    @contextmanager
    def following(self) -> Iterator[None]:
        """Check the folder on a thread, for as long as the block runs."""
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
            answers = self._open(self._folder)
            new = answers.bundle
            if old.can_recommend > new.can_recommend or old.can_score > new.can_score:
                raise InputError("The new bundle lacks a model that clients may be using. Restart to serve it.")
            answers.warm_up(old.has_loaded_models)
            differences = "; ".join(_differences(old, new))
            self._prepare(answers)
        except Exception as error:  # whatever is wrong with the new bundle, the old one still works
            self.swap_refused = True
            self.telemetry.swap_refused()
            say(f"Still serving the bundle {old.files.fingerprint}. {error}")
        else:
            warning = f"This bundle seems to be from other data than {old.files.fingerprint}: {differences}."
            self.warnings = [warning] if differences else []
            self.answers, self.swap_refused = answers, False
            self.telemetry.swapped(new.files.fingerprint)
            say(f"Now serving the bundle {new.files.fingerprint}.")
            if differences:
                say(f"warning: {warning} If that is a mistake, put the earlier bundle back.")


def _differences(old: Bundle, new: Bundle) -> Iterator[str]:
    """What clients of the old bundle would miss. No id or name is given, since /health needs no token."""
    for owner, before in old.entities.items():
        kept = (new.entities[owner].nums_of(before.ids) >= 0).mean() if owner in new.entities else 0.0
        if kept < _LEAST_SHARE_KEPT[owner]:
            yield f"it knows {kept:.0%} of that one's {len(before):,} {owner}"
    old_columns, new_columns = _request_columns(old), _request_columns(new)
    if old_columns != new_columns:
        yield f"it lacks {len(old_columns - new_columns)} of its columns and adds {len(new_columns - old_columns)}"
    elif not old.entities:
        names = [name for name, rule in old.encoder.rules.items() if rule.vocabulary and name in new.encoder.rules]
        vocabularies = [(old.encoder.vocabulary(name), new.encoder.vocabulary(name)) for name in names]
        known = sum(int((after.positions(before.values) >= 0).sum()) for before, after in vocabularies)
        total = sum(len(before.values) for before, _ in vocabularies)
        if known < _LEAST_SHARE_KEPT["users"] * total:
            yield f"it knows {known / total:.0%} of that one's categories"


def _request_columns(bundle: Bundle) -> set[tuple[str, str]]:
    """The ids, event features and labels, each with its kind."""
    features = [*bundle.ids.values(), *bundle.features_in("events")]
    labels = {(label.column, label.kind) for label in bundle.job.events.label}
    return {*labels, *((feature.column, feature.kind) for feature in features)}


def _listing(folder: Path) -> set[tuple[str, int, int, int]]:
    files = set()
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                status = path.stat()
                files.add((str(path), status.st_ino, status.st_size, status.st_ctime_ns))
    return files
