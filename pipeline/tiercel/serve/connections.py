"""Limits on connections, which uvicorn lacks: it waits for ever on a client that stops short of a whole request."""

import asyncio
import resource
import socket
from typing import ClassVar

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

IDLE_SECONDS = 5
TRANSFER_SECONDS = 20
MAX_CONNECTIONS = 2_048
_SHUTDOWN_SECONDS = 10
_ACCEPTED_AT_ONCE = 16


class LimitedServer(uvicorn.Server):
    """Keeps half of the files that the process may open for other things than connections."""

    def __init__(self, app: ASGIApp) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = max(soft, min(hard, 2 * MAX_CONNECTIONS))
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
        _Connection.most = min(MAX_CONNECTIONS, files // 2)
        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            backlog=_ACCEPTED_AT_ONCE,
            log_level="error",  # Its warnings are a line for each malformed request.
            access_log=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """asyncio accepts a whole backlog before any limit can act. So it is told of a short one, the kernel not."""
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(MAX_CONNECTIONS)


class _Connection(H11Protocol):
    """A client has a time limit whenever it is its turn. At the limit on connections, the longest wait ends first."""

    most = MAX_CONNECTIONS
    _timers: ClassVar[dict["_Connection", asyncio.TimerHandle]] = {}  # oldest first
    _is_idle = True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._allow(IDLE_SECONDS)
        if len(self._timers) > self.most:
            next(connection for connection in self._timers if not connection._awaits_answer())._drop()

    def data_received(self, data: bytes) -> None:
        if self._is_idle:  # Later bytes do not put the limit off, or a trickle would last for ever.
            self._is_idle = False
            self._allow(TRANSFER_SECONDS)
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._is_idle = True
        self._allow(TRANSFER_SECONDS)  # to read the answer
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _awaits_answer(self) -> bool:
        cycle = self.cycle
        return cycle is not None and not (cycle.more_body or cycle.response_complete or self.flow.write_paused)

    def _allow(self, seconds: float) -> None:
        self._stop_timer()
        self._timers[self] = self.loop.call_later(seconds, self._time_out)

    def _time_out(self) -> None:
        if self._awaits_answer():
            self._allow(TRANSFER_SECONDS)
        else:
            self._drop()

    def _drop(self) -> None:
        self._stop_timer()
        self.transport.abort()

    def _stop_timer(self) -> None:
        if timer := self._timers.pop(self, None):
            timer.cancel()
