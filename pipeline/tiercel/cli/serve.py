"""`tiercel serve`."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from tiercel.cli.bundles import BundleFolder
from tiercel.errors import InputError
from tiercel.hardware import hide_gpus

TOKEN_VARIABLE = "TIERCEL_TOKEN"
_USUAL_SHARE = 0.1


def serve(
    folder: BundleFolder,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(help="Require this bearer token.", show_default=f"${TOKEN_VARIABLE}, or none")
    ] = None,
    preload: Annotated[
        bool, typer.Option("--preload", help="Load the networks now, not for the first request that needs them.")
    ] = False,
    workers: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Processes, which share the bundle.")] = 1,
    database: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Take events, and record lists, in this SQLite file or PostgreSQL."),
    ] = None,
    challenger: Annotated[Path | None, typer.Option(metavar="BUNDLE", help="Test this bundle on some users.")] = None,
    share: Annotated[
        float | None, typer.Option(help="The challenger's share of the users.", show_default=str(_USUAL_SHARE))
    ] = None,
    explore: Annotated[float, typer.Option(help="The share of places that go to items seldom shown.")] = 0.0,
) -> None:
    """Answer /recommend, /score and /similar over HTTP. A new bundle in the same folder is swapped in."""
    token = os.environ.get(TOKEN_VARIABLE) if token is None else token
    if token is not None and not token.strip():
        raise InputError(f"The token is empty. Give one, or unset {TOKEN_VARIABLE} to serve without.")
    if not database and (challenger or explore or database == ""):
        raise InputError("--challenger and --explore need somewhere to record the lists. Add --database live.db.")
    if share is not None and not (challenger and 0 < share < 1):
        raise InputError("--share needs --challenger BUNDLE, and a number between 0 and 1.")
    if not 0 <= explore < 1:
        raise InputError(f"--explore is a share of the places, from 0 up to but not including 1; got {explore}.")
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise InputError('Serving needs an extra. Run `pip install ".[serve]"` in the checkout, or `make setup-all`.')
    from tiercel.serve.live.loop import LiveOptions
    from tiercel.serve.server import run_server

    hide_gpus()
    live = LiveOptions(database, challenger, share or _USUAL_SHARE, explore) if database else None
    run_server(folder, host, port, token and token.strip(), preload, workers, live)
