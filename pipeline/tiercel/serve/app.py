"""The HTTP routes."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tiercel.bundle.results import UnknownIdError
from tiercel.errors import InputError
from tiercel.serve import messages
from tiercel.serve.gate import OPEN_ROUTES, Gate
from tiercel.serve.swapping import LiveBundle

_PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": messages.Problem, "description": meaning}
    for status, meaning in {
        400: "The body cannot be read.",
        401: "The token is missing or wrong.",
        404: "No such item.",
        413: f"The body is over {messages.MAX_BODY_BYTES:,} bytes.",
        422: "The request is malformed, or this bundle cannot answer it.",
    }.items()
}
_DETAIL_CHARACTERS = 500


def build_app(live: LiveBundle, token: str | None = None) -> FastAPI:
    """Each request takes `live.answers` once, so a swap never mixes two bundles in one answer."""
    app = FastAPI(title="Tiercel", version=version("tiercel"), redoc_url=None)
    guarded: dict[str, Any] = {
        "responses": _PROBLEMS,
        "openapi_extra": {"security": [{"token": []}]} if token else None,
    }

    @app.post("/recommend", response_model=messages.Recommendations, **guarded)
    async def recommend(request: messages.RecommendRequest) -> Response:
        """Top items for a known user, or for a new one described by recent items and features."""
        answers = live.answers
        quick = answers.is_quick(request)
        answer = answers.recommend(request) if quick else await run_in_threadpool(answers.recommend, request)
        live.telemetry.recommended(answer["source"])
        return JSONResponse(answer)

    @app.post("/score", response_model=messages.Scores, **guarded)
    def score(request: messages.ScoreRequest) -> Response:
        """The ranker's score for each raw row."""
        return JSONResponse(live.answers.score(request))

    @app.post("/similar", response_model=messages.Items, **guarded)
    def similar(request: messages.SimilarRequest) -> Response:
        """An item's nearest others, by cosine."""
        return JSONResponse(live.answers.similar(request))

    @app.get("/health", response_model=messages.Health)
    async def health() -> Response:
        """Needs no token."""
        fingerprint = live.answers.bundle.files.fingerprint
        return JSONResponse({"status": "ok", "bundle": fingerprint, "swap_refused": live.swap_refused})

    @app.get("/metrics", response_class=PlainTextResponse, openapi_extra=guarded["openapi_extra"])
    def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(live.telemetry.registry), media_type=CONTENT_TYPE_LATEST)

    app.add_exception_handler(InputError, _explain)
    app.add_exception_handler(RequestValidationError, _explain)
    routes = {"/recommend", "/score", "/similar", "/metrics", *OPEN_ROUTES}
    app.add_middleware(Gate, routes=routes, token=token, telemetry=live.telemetry)
    if token:
        app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return app


async def _explain(_: Request, error: Exception) -> Response:
    """One sentence. FastAPI's own answer repeats the input, which may be huge, or NaN and so not JSON."""
    detail = _first_fault(error) if isinstance(error, RequestValidationError) else str(error)
    detail = detail[:_DETAIL_CHARACTERS].encode(errors="replace").decode()
    return JSONResponse({"detail": detail}, 404 if isinstance(error, UnknownIdError) else 422)


def _first_fault(error: RequestValidationError) -> str:
    fault = error.errors()[0]
    place, reason = fault["loc"][1:], fault["msg"]
    if fault["type"] == "json_invalid":
        return f"The body is not JSON: {fault['ctx']['error']} at character {place[-1]}."
    return f"{'.'.join(map(str, place)) or 'The body'}: {reason}."
