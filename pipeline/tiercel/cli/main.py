"""The `tiercel` command: its subcommands, and how failures become exit codes."""

import errno
import sys

import typer

from tiercel.cli.balance import balance
from tiercel.cli.check import check
from tiercel.cli.demo import demo
from tiercel.cli.doctor import doctor
from tiercel.cli.init import init
from tiercel.cli.preprocess import preprocess
from tiercel.cli.recommend import recommend
from tiercel.cli.score import score
from tiercel.cli.serve import serve
from tiercel.errors import TiercelError
from tiercel.job.redaction import redact


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Raw interaction logs in, a trustworthy recommender out.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    # Commands, in the order that users meet them.
    app.command()(demo)
    app.command()(init)
    app.command()(check)
    app.command()(preprocess)
    app.command()(recommend)
    app.command()(score)
    app.command()(serve)
    app.command()(balance)
    app.command()(doctor)
    return app


def main() -> None:
    try:
        build_app()(prog_name="tiercel")
    except TiercelError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _fail(f"The disk is full ({error}). Earlier outputs are untouched: free some space and run this again.", 1)


def _fail(message: str, exit_code: int) -> None:
    print(f"error: {redact(message)}", file=sys.stderr)
    sys.exit(exit_code)
