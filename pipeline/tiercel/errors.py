"""Errors that users can act on. The command line prints their message and no traceback."""


class TiercelError(Exception):
    """A run failed for a reason that its message explains."""

    exit_code = 1


class InputError(TiercelError):
    """The job, the data or an argument is wrong. The message names the place and the remedy."""

    exit_code = 2
