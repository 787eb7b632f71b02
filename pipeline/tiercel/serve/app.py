"""The HTTP routes."""

import secrets
from functools import partial
from typing import Any

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from tiercel.errors import InputError
from tiercel.formats.databases.interface import Unavailable
from tiercel.recommend.id_spellings import UnknownIdError
from tiercel.serve import messages
from tiercel.serve.answers import Answers, with_warnings
from tiercel.serve.gate import OPEN_ROUTES, WRITING_ROUTES, Gate
from tiercel.serve.live.loop import LiveLoop
from tiercel.serve.swapping import LiveBundle
from tiercel.version import VERSION

_PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": messages.Problem, "description": meaning}
    for status, meaning in {
        401: "The token is missing or wrong.",
        404: "No such item.",
        413: f"The body is over {messages.MAX_BODY_BYTES:,} bytes.",
        422: "The request is malformed, or this bundle cannot answer it.",
        503: "The database is away. Send the same request again later.",
    }.items()
}
_DETAIL_CHARACTERS = 500
_WRITERS = 8


def build_app(live: LiveBundle, token: str | None = None, loop: LiveLoop | None = None) -> FastAPI:
    """Each request takes `live.answers` once, so a swap never mixes two bundles in one answer."""
    app = FastAPI(title="Tiercel", version=VERSION, redoc_url=None)
    security: dict[str, Any] = {"security": [{"token": []}]} if token else {}

    def posted(body: type[messages.Body], answer: type[BaseModel]) -> dict[str, Any]:
        """Routes parse their own bodies, straight from the bytes, which halves FastAPI's share of a request."""
        content = {"application/json": {"schema": body.model_json_schema()}}
        documented = {"requestBody": {"required": True, "content": content}, **security}
        return {"response_model": answer, "responses": _PROBLEMS, "openapi_extra": documented}

    def current() -> Answers:
        return loop.control.state.answers if loop else live.answers

    def as_list(answer: dict[str, Any], answers: Answers, *details: Any) -> Response:
        answer |= {"request_id": secrets.token_hex(12), "bundle": answers.bundle.files.fingerprint}
        if loop:
            loop.record(answer, *details)
        return JSONResponse(answer)

    @app.post("/recommend", **posted(messages.RecommendRequest, messages.Recommendations))
    async def recommend(request: Request) -> Response:
        """Top items for a known user, or for a new one described by recent items and features."""
        body, answers, details = messages.RecommendRequest.parsed(await request.body()), live.answers, []
        if loop is None:
            answer = answers.recommend_at_once(body) or await run_in_threadpool(answers.recommend, body)
        else:
            user_id = None if body.user_id is None else answers.id_text(body.user_id)
            arm, test = loop.arm_of(user_id)
            answers, (deeper, excess) = arm.state.stored, loop.deepened(body, arm, user_id)
            answer = arm.at_once(deeper, user_id) or await run_in_threadpool(arm.recommend, deeper, user_id)
            details = [user_id, test, loop.finish(body, arm, user_id, answer, excess)]
        live.telemetry.recommended(answer["source"])
        return as_list(answer, answers, *details)

    @app.post("/score", **posted(messages.ScoreRequest, messages.Scores))
    async def score(request: Request) -> Response:
        """The ranker's score for each raw row."""
        body = messages.ScoreRequest.parsed(await request.body())
        return JSONResponse(await run_in_threadpool((loop.control if loop else live.answers).score, body))

    @app.post("/similar", **posted(messages.SimilarRequest, messages.Items))
    async def similar(request: Request) -> Response:
        """An item's nearest others, by cosine."""
        body, answers = messages.SimilarRequest.parsed(await request.body()), current()
        return as_list(await run_in_threadpool(answers.similar, body), answers)

    @app.post("/together", **posted(messages.TogetherRequest, messages.Items))
    async def together(request: Request) -> Response:
        """The items that complete a basket."""
        body, answers = messages.TogetherRequest.parsed(await request.body()), current()
        return as_list(await run_in_threadpool(answers.together, body), answers)

    if loop:
        # Writers that wait for the database must not take the threads that lists need.
        write = partial(anyio.to_thread.run_sync, limiter=anyio.CapacityLimiter(_WRITERS))

        @app.post("/events", **posted(messages.EventsRequest, messages.Stored))
        async def events(request: Request) -> Response:
            """Store all of these events or none. They count for the next list."""
            return JSONResponse(await write(loop.add_events, messages.EventsRequest.parsed(await request.body())))

        @app.post("/items", **posted(messages.ItemsRequest, messages.Stored))
        async def items(request: Request) -> Response:
            """Add items, or change their stock and other columns."""
            return JSONResponse(await write(loop.change_items, messages.ItemsRequest.parsed(await request.body())))

        @app.delete(
            "/users/{user_id:path}", response_model=messages.Deleted, responses=_PROBLEMS, openapi_extra=security
        )
        async def delete_user(user_id: str) -> Response:
            """Delete a user's events and impressions, and pass over what the bundle knows of them."""
            if not 0 < len(user_id) <= messages.MAX_ID_CHARACTERS or "\0" in user_id:
                raise InputError("Name the user after /users/.")
            return JSONResponse(await write(loop.delete_user, Answers.id_text(user_id)))

    @app.get("/health", response_model=messages.Health)
    async def health() -> Response:
        """Needs no token."""
        fingerprint = live.answers.bundle.files.fingerprint
        state = {"status": "ok", "bundle": fingerprint, "swap_refused": live.swap_refused}
        state |= {"database": "away" if loop.is_away else "ok"} if loop else {}
        return JSONResponse(with_warnings(state, live.warnings))

    @app.get("/metrics", response_class=PlainTextResponse, openapi_extra=security)
    def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(live.telemetry.registry), media_type=CONTENT_TYPE_LATEST)

    app.add_exception_handler(InputError, _explain)
    app.add_exception_handler(Unavailable, _ask_to_retry)
    app.add_exception_handler(ClientDisconnect, _explain)
    routes = {"/recommend", "/score", "/similar", "/together", "/metrics", *OPEN_ROUTES, *WRITING_ROUTES}
    app.add_middleware(Gate, routes=routes, token=token, telemetry=live.telemetry)
    if token:
        app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return app


async def _ask_to_retry(_: Request, error: Exception) -> Response:
    return JSONResponse(
        {"detail": "The database is away. Send the same request again later."}, 503, {"Retry-After": "1"}
    )


async def _explain(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)[:_DETAIL_CHARACTERS]}, 404 if isinstance(error, UnknownIdError) else 422)
