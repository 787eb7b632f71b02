"""Errors that users can act on. The command line prints their message and no traceback."""

import errno
import os

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TiercelError(Exception):
    """A run failed for a reason that its message explains."""

    exit_code = 1


class InputError(TiercelError):
    """The job, the data or an argument is wrong. The message names the place and the remedy."""

    exit_code = 2


class Interrupted(TiercelError):
    """The run was stopped by a signal, and can be resumed."""

    exit_code = 130


def explain(error: BaseException) -> TiercelError | None:
    """The error as users should read it, or None if it is a fault of ours, which deserves its traceback."""
    if isinstance(error, TiercelError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Interrupted("Interrupted. Run the same command again to resume.")
    # TensorFlow and DuckDB pass on only the words.
    if getattr(error, "errno", None) in _DISK_FULL or any(os.strerror(code) in str(error) for code in _DISK_FULL):
        return TiercelError("The disk is full. Earlier outputs are untouched: free some space and run this again.")
    return None
