"""What every request passes through: the bearer token, the limit on its size, and the count."""

import hmac
import time
from collections.abc import Collection

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiercel.serve.messages import MAX_BODY_BYTES
from tiercel.serve.telemetry import Telemetry

OPEN_ROUTES = ("/health", "/docs", "/openapi.json")
WRITING_ROUTES = ("/events", "/items", "/users")
_TOO_LARGE = f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send less at a time."


class Gate:
    """ASGI middleware. Paths outside `routes` are counted as `other`, which bounds the metrics' labels."""

    def __init__(self, app: ASGIApp, routes: Collection[str], token: str | None, telemetry: Telemetry) -> None:
        self._app, self._routes, self._token, self._telemetry = app, routes, token, telemetry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, received = time.perf_counter(), 500, 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:  # a chunked body does not state its length
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            responder = self._refusal(scope["path"], dict(scope["headers"])) or self._app
            await responder(scope, receive_within_limit, send_and_note)
        finally:
            route = "/users" if scope["path"].startswith("/users/") else scope["path"]
            route = route if route in self._routes else "other"
            self._telemetry.answered(route, status, time.perf_counter() - started)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> JSONResponse | None:
        if self._token is not None and path not in OPEN_ROUTES:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self._token.encode()):
                detail = "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`."
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        elif path in WRITING_ROUTES and self._token is None and headers.get(b"sec-fetch-site") == b"cross-site":
            return JSONResponse(
                {"detail": "A page of another site may not write. Set TIERCEL_TOKEN, and send that."}, 403
            )
        if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            return JSONResponse({"detail": _TOO_LARGE}, 413)
        return None
