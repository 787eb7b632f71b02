"""Running a `tiercel` command from another process, and learning why it failed."""

import ctypes
import signal
import sys
from collections.abc import Callable
from functools import partial

from tiercel.errors import InputError, TiercelError

_SET_PARENT_DEATH_SIGNAL = 1
_ERROR_PREFIX = "error: "
_LINES_SHOWN = 30


def tiercel_command(*arguments: str) -> list[str]:
    """The command line, for this very Python."""
    return [sys.executable, "-m", "tiercel", *arguments]


def end_with_parent() -> Callable[[], object]:
    """As `preexec_fn`: the child is ended with this process, so that it never goes on holding the run folder."""
    return partial(ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def failure_of(status: int, lines: list[str]) -> TiercelError:
    """The error of a command that ended with this status, after these last lines."""
    kind = InputError if status == InputError.exit_code else TiercelError
    starts = [number for number, line in enumerate(lines) if line.startswith(_ERROR_PREFIX)]
    if starts:
        return kind("".join(lines[starts[-1] :]).removeprefix(_ERROR_PREFIX).strip())
    ending = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
    return kind(f"The run {ending}. Its last lines:\n{''.join(lines[-_LINES_SHOWN:])}".strip())
