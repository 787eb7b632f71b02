"""The HTTP routes."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from tiercel.errors import InputError
from tiercel.recommend.id_spellings import UnknownIdError
from tiercel.serve import messages
from tiercel.serve.answers import with_warnings
from tiercel.serve.gate import OPEN_ROUTES, Gate
from tiercel.serve.swapping import LiveBundle
from tiercel.version import VERSION

_PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": messages.Problem, "description": meaning}
    for status, meaning in {
        401: "The token is missing or wrong.",
        404: "No such item.",
        413: f"The body is over {messages.MAX_BODY_BYTES:,} bytes.",
        422: "The request is malformed, or this bundle cannot answer it.",
    }.items()
}
_DETAIL_CHARACTERS = 500


def build_app(live: LiveBundle, token: str | None = None) -> FastAPI:
    """Each request takes `live.answers` once, so a swap never mixes two bundles in one answer."""
    app = FastAPI(title="Tiercel", version=VERSION, redoc_url=None)
    security: dict[str, Any] = {"security": [{"token": []}]} if token else {}

    def posted(body: type[messages.Body], answer: type[BaseModel]) -> dict[str, Any]:
        """Routes parse their own bodies, straight from the bytes, which halves FastAPI's share of a request."""
        content = {"application/json": {"schema": body.model_json_schema()}}
        documented = {"requestBody": {"required": True, "content": content}, **security}
        return {"response_model": answer, "responses": _PROBLEMS, "openapi_extra": documented}

    @app.post("/recommend", **posted(messages.RecommendRequest, messages.Recommendations))
    async def recommend(request: Request) -> Response:
        """Top items for a known user, or for a new one described by recent items and features."""
        body, answers = messages.RecommendRequest.parsed(await request.body()), live.answers
        answer = answers.recommend_at_once(body) or await run_in_threadpool(answers.recommend, body)
        live.telemetry.recommended(answer["source"])
        return JSONResponse(answer)

    @app.post("/score", **posted(messages.ScoreRequest, messages.Scores))
    async def score(request: Request) -> Response:
        """The ranker's score for each raw row."""
        body = messages.ScoreRequest.parsed(await request.body())
        return JSONResponse(await run_in_threadpool(live.answers.score, body))

    @app.post("/similar", **posted(messages.SimilarRequest, messages.Items))
    async def similar(request: Request) -> Response:
        """An item's nearest others, by cosine."""
        body = messages.SimilarRequest.parsed(await request.body())
        return JSONResponse(await run_in_threadpool(live.answers.similar, body))

    @app.post("/together", **posted(messages.TogetherRequest, messages.Items))
    async def together(request: Request) -> Response:
        """The items that complete a basket."""
        body = messages.TogetherRequest.parsed(await request.body())
        return JSONResponse(await run_in_threadpool(live.answers.together, body))

    @app.get("/health", response_model=messages.Health)
    async def health() -> Response:
        """Needs no token."""
        fingerprint = live.answers.bundle.files.fingerprint
        state = {"status": "ok", "bundle": fingerprint, "swap_refused": live.swap_refused}
        return JSONResponse(with_warnings(state, live.warnings))

    @app.get("/metrics", response_class=PlainTextResponse, openapi_extra=security)
    def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(live.telemetry.registry), media_type=CONTENT_TYPE_LATEST)

    app.add_exception_handler(InputError, _explain)
    app.add_exception_handler(ClientDisconnect, _explain)
    routes = {"/recommend", "/score", "/similar", "/together", "/metrics", *OPEN_ROUTES}
    app.add_middleware(Gate, routes=routes, token=token, telemetry=live.telemetry)
    if token:
        app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return app


async def _explain(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)[:_DETAIL_CHARACTERS]}, 404 if isinstance(error, UnknownIdError) else 422)
