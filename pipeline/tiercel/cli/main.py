"""The `tiercel` command: its subcommands, and how failures become exit codes."""

import os
import signal
import sys
import threading
import warnings

import typer

from tiercel.cli.audience import audience
from tiercel.cli.balance import balance
from tiercel.cli.check import check
from tiercel.cli.compare import compare
from tiercel.cli.demo import demo
from tiercel.cli.doctor import doctor
from tiercel.cli.evaluate import evaluate
from tiercel.cli.experiment import experiment
from tiercel.cli.init import init
from tiercel.cli.preprocess import preprocess
from tiercel.cli.recommend import recommend
from tiercel.cli.runs import runs
from tiercel.cli.score import score
from tiercel.cli.serve import serve
from tiercel.cli.together import together
from tiercel.cli.train import run, train
from tiercel.cli.tune import tune
from tiercel.cli.update import update
from tiercel.errors import explain
from tiercel.hardware import use_wide_matrix_kernels
from tiercel.job.redaction import redact

_SECONDS_TO_LEAVE_FINALISER = 0.05


def build_app() -> typer.Typer:
    """Every command."""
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
    app.command()(train)
    app.command()(run)
    app.command()(tune)
    app.command()(runs)
    app.command()(recommend)
    app.command()(together)
    app.command()(audience)
    app.command()(score)
    app.command()(serve)
    app.command()(experiment)
    app.command()(evaluate)
    app.command()(compare)
    app.command()(update)
    app.command()(balance)
    app.command()(doctor)
    return app


def main() -> None:
    """Run the command. A failure that users can act on is one line and an exit code."""
    # Merlin needs Dask's first kind of data frame. Recent Dask has to be told so, and then warns that it is old.
    os.environ.setdefault("DASK_DATAFRAME__QUERY_PLANNING", "False")
    os.environ.setdefault("DASK_DATAFRAME__CONVERT_STRING", "False")  # It would turn lists into text.
    warnings.filterwarnings("ignore", category=FutureWarning, module="dask")
    use_wide_matrix_kernels()
    sys.unraisablehook = _repeat_lost_interrupt
    try:
        build_app()(prog_name="tiercel")
    except Exception as error:
        if (explained := explain(error)) is None:
            raise
        print(f"error: {redact(str(explained))}", file=sys.stderr)
        sys.exit(explained.exit_code)


def _repeat_lost_interrupt(dropped: "sys.UnraisableHookArgs") -> None:
    """Python prints and drops a Ctrl-C that lands in a finaliser, of which every import runs one."""
    if isinstance(dropped.exc_value, KeyboardInterrupt):
        threading.Timer(_SECONDS_TO_LEAVE_FINALISER, os.kill, [os.getpid(), signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(dropped)
