"""Describes the public names, flags, job keys and routes. Usage, with a release installed: surface.py NAME"""

import dataclasses
import inspect
import json
import sys
from pathlib import Path

import typer.main

import tiercel
from tiercel import loader, ops
from tiercel.cli.main import build_app
from tiercel.job.schema import Job
from tiercel.serve import app, messages


def parameters(function):
    """Each parameter as `name:kind=default`, in order."""
    described = []
    for parameter in inspect.signature(function).parameters.values():
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        if parameter.name != "self" and not parameter.name.startswith("_"):
            described.append(f"{parameter.name}:{parameter.kind.name}{default}")
    return described


def python_names():
    found = {"run": parameters(tiercel.run), "loader.Loader": parameters(loader.Loader)}
    found["loader.Loader.arrays"] = parameters(loader.Loader.arrays)
    found["RunResult"] = [field.name for field in dataclasses.fields(tiercel.RunResult)]
    found |= {f"ops.{name}": parameters(getattr(ops, name).__init__) for name in ops.__all__}
    methods = [name for name in vars(tiercel.Recommender) if not name.startswith("_")]
    return found | {f"Recommender.{name}": parameters(getattr(tiercel.Recommender, name)) for name in methods}


def flags():
    commands = typer.main.get_command(build_app()).commands
    return {
        name: [flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)]
        for name, command in commands.items()
    }


def fields(*models):
    """The keys of pydantic models, and of the models inside them."""
    found = {}
    for model in models:
        schema = model.model_json_schema()
        for name, definition in {model.__name__: schema, **schema.get("$defs", {})}.items():
            found[name] = list(definition.get("properties", ()))
    return found


def surface():
    routes = app.build_app(type("Idle", (), {"telemetry": None})).openapi()["paths"]
    bodies = "RecommendRequest", "ScoreRequest", "SimilarRequest", "Recommendations", "Scores", "Items", "Health"
    return {
        "python": python_names(),
        "names": {"tiercel": [name for name in tiercel.__all__ if getattr(tiercel, name)]},
        "flags": flags(),
        "job": fields(Job),
        "routes": {path: list(methods) for path, methods in routes.items()},
        "bodies": fields(*(getattr(messages, name) for name in bodies)),
    }


if __name__ == "__main__":
    Path(__file__).with_name(f"{sys.argv[1]}.json").write_text(json.dumps(surface(), indent=1) + "\n")
