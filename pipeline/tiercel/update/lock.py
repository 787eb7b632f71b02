"""One writer for an update's output."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tiercel.errors import InputError
from tiercel.store.manifest import MANIFEST, read_json_object


@contextmanager
def only_writer(output: Path) -> Iterator[Callable[[], None]]:
    """Refuses if another update is writing `output`. Yields a check that nothing else, such as a run, has replaced it.

    Waiting would not do: both updates may have been given the same older bundle, and one would undo the other.
    """
    place = output.resolve()
    path = place.with_name(f".{place.name}.tiercel-lock")
    in_use = InputError(f"Another update is writing {output}, so this one changed nothing. Run it again afterwards.")
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another --output.") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):  # Its holder has just removed it.
                raise in_use
        except (BlockingIOError, FileNotFoundError):
            raise in_use from None
        before = read_json_object(place / MANIFEST)

        def check_unchanged() -> None:
            if output.resolve() != place or read_json_object(place / MANIFEST) != before:
                raise InputError(f"{output} was replaced during this update, which changed nothing. Run it again.")

        try:
            yield check_unchanged
        finally:
            path.unlink(missing_ok=True)
