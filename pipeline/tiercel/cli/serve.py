"""`tiercel serve`."""

import os
from importlib.util import find_spec
from typing import Annotated

import typer

from tiercel.cli.bundles import BundleFolder
from tiercel.errors import InputError
from tiercel.hardware import hide_gpus

TOKEN_VARIABLE = "TIERCEL_TOKEN"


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
) -> None:
    """Answer /recommend, /score and /similar over HTTP. A new bundle in the same folder is swapped in."""
    token = os.environ.get(TOKEN_VARIABLE) if token is None else token
    if token is not None and not token.strip():
        raise InputError(f"The token is empty. Give one, or unset {TOKEN_VARIABLE} to serve without.")
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise InputError('Serving needs an extra. Run `pip install ".[serve]"` in the checkout, or `make setup-all`.')
    from tiercel.serve.server import run_server

    hide_gpus()
    run_server(folder, host, port, token and token.strip(), preload)
