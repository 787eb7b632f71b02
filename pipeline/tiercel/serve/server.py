"""Listens on a port and runs the routes until told to stop."""

import ipaddress
import socket
from pathlib import Path

from threadpoolctl import threadpool_limits

from tiercel.errors import InputError
from tiercel.progress import say
from tiercel.serve.app import build_app
from tiercel.serve.connections import LimitedServer
from tiercel.serve.swapping import LiveBundle


def run_server(folder: Path, host: str, port: int, token: str | None, preload: bool) -> None:
    """Serve the bundle in `folder`, and each one that later replaces it, until a signal ends the process."""
    live = LiveBundle(folder, preload)
    server = LimitedServer(build_app(live, token))
    # One request's product is too small to share out, and BLAS's idle threads would spin.
    with _listen(host, port) as listener, live.following(), threadpool_limits(1, "blas"):
        address, port = listener.getsockname()[:2]
        if token is None and not ipaddress.ip_address(address).is_loopback:
            say("warning: anyone who can reach this port can use it. Set TIERCEL_TOKEN to require a token.")
        address = f"[{address}]" if ":" in address else address
        say(f"Serving the bundle {live.answers.bundle.files.fingerprint} at http://{address}:{port}")
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
    # Connections inherit this. Without it, each answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
