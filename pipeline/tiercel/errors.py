"""Errors that users can act on. The command line prints their message and no traceback."""

import errno
import os

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STORAGE_FAILED = (errno.EIO, errno.EROFS, errno.ESTALE, errno.EACCES)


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
    if code := _code_among(error, _STORAGE_FAILED):
        place = getattr(error, "filename", None) or "a file"
        return TiercelError(
            f"Cannot use {place}: {os.strerror(code)}. Earlier outputs are untouched: "
            "check the disk, its mount and its permissions, and run this again."
        )
    return disk_full(error)


def disk_full(error: BaseException) -> TiercelError | None:
    """The error as users should read it, if it says that there is no room left."""
    if _code_among(error, _DISK_FULL):
        return TiercelError("The disk is full. Earlier outputs are untouched: free some space and run this again.")
    return None


def _code_among(error: BaseException, codes: tuple[int, ...]) -> int | None:
    """TensorFlow and DuckDB pass on only the words."""
    number, words = getattr(error, "errno", None), str(error)
    return next((code for code in codes if code == number or os.strerror(code) in words), None)
