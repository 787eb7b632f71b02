"""Listens on a port and runs the routes until told to stop."""

import ipaddress
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from tiercel.errors import InputError
from tiercel.progress import say
from tiercel.serve.app import build_app
from tiercel.serve.connections import LimitedServer
from tiercel.serve.live.loop import LiveLoop, LiveOptions
from tiercel.serve.swapping import LiveBundle
from tiercel.serve.workers import run_workers


def run_server(
    folder: Path,
    host: str,
    port: int,
    token: str | None,
    preload: bool,
    workers: int = 1,
    live: LiveOptions | None = None,
) -> None:
    """Serve the bundle in `folder`, and each one that later replaces it, until a signal ends the process."""
    with _bound(host, port) as listener:
        address, port = listener.getsockname()[:2]
        is_open = token is None and not ipaddress.ip_address(address).is_loopback
        if is_open and live:
            raise InputError(
                f"Anyone who can reach {host} could write to the database. Set TIERCEL_TOKEN to require a token."
            )

        def announce(bundle: str) -> None:
            if is_open:
                say("warning: anyone who can reach this port can use it. Set TIERCEL_TOKEN to require a token.")
            say(f"Serving the bundle {bundle} at http://{f'[{address}]' if ':' in address else address}:{port}")

        serve = partial(_serve, folder, token, preload, live)
        if workers == 1:
            serve(listener, None, announce)
        else:
            run_workers(serve, workers, listener, announce)


def _serve(
    folder: Path,
    token: str | None,
    preload: bool,
    options: LiveOptions | None,
    listener: socket.socket,
    copies: Path | None,
    announce: Callable[[str], None],
) -> None:
    loop = LiveLoop(folder, options, copies) if options else None
    served = loop.control.served if loop else LiveBundle(folder, preload, copies)
    server = LimitedServer(build_app(served, token, loop))
    # SIGTERM may come again, and uvicorn repeats it once it has stopped. It must not cut the last writes short.
    signal.signal(signal.SIGTERM, server.handle_exit)
    # One request's product is too small to share out, and BLAS's idle threads would spin.
    with loop.running() if loop else served.following(), threadpool_limits(1, "blas"):
        with _naming(*listener.getsockname()[:2]):
            listener.listen()
        announce(served.answers.bundle.files.fingerprint)
        server.run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """It listens only once a process can answer, so that a client is refused, and not kept waiting, until then."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Connections inherit this. Without it, each answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        with _naming(host, port):
            listener.bind((host, port))
    except InputError:
        listener.close()
        raise
    return listener


@contextmanager
def _naming(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
