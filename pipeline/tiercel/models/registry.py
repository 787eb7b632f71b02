"""From a job's `model` to the function that builds it. A built-in name only stands for such a function's place."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from tiercel.errors import InputError
from tiercel.job.model_specs import MODELS


def place_of(model: str, framework: str) -> str:
    """`package.module:function`"""
    return f"tiercel.frameworks.{framework}.models.{MODELS[model].network}:build" if model in MODELS else model


def look_also_in(folders: list[str]) -> None:
    """Let a user's module be found in these folders, after all that is installed."""
    sys.path.extend(folder for folder in folders if folder not in sys.path)


def source_digest(model: str, framework: str) -> str | None:
    """A hash of the file that holds a user's model, so that an edit trains it again. The file is not imported."""
    module = place_of(model, framework).partition(":")[0]
    top, *below = module.split(".")
    spec = importlib.util.find_spec(top)
    for name in below:
        spec = PathFinder.find_spec(name, list(spec.submodule_search_locations or ())) if spec else None
    if spec is None and model in MODELS:
        other = "torch" if framework == "tensorflow" else "tensorflow"
        raise InputError(f"`model: {model}` has no network in {framework}. Set `training.framework: {other}`.")
    if spec is None or not spec.has_location:
        raise InputError(
            f"`model: {model}`: there is no module {module}. Put it beside the job file, or in the current folder, "
            "or install it."
        )
    return None if model in MODELS else hashlib.sha256(Path(str(spec.origin)).read_bytes()).hexdigest()


def build_model(model: str, framework: str, schema: Any, **offered: Any) -> Any:
    """Call the model's function with the schema, and with those of `offered` that it has a parameter for."""
    module, _, name = place_of(model, framework).partition(":")
    try:
        function = getattr(importlib.import_module(module), name, None)
        if not callable(function):
            raise InputError(f"`model: {model}`: {module} has no function called {name}. Check its spelling.")
        return function(schema, **{key: value for key, value in offered.items() if takes(function, key)})
    except Exception as error:
        if model in MODELS or isinstance(error, InputError | MemoryError):
            raise
        where = traceback.extract_tb(error.__traceback__)[1:]
        frame = next((frame for frame in where if frame.filename.endswith(f"{module.split('.')[-1]}.py")), None)
        line = f" at {frame.filename}, line {frame.lineno}" if frame else ""
        raise InputError(f"`model: {model}` failed{line}, under {framework}: {type(error).__name__}: {error}") from None


def takes(function: Callable[..., Any], parameter: str) -> bool:
    """Whether the function names this parameter."""
    return parameter in inspect.signature(function).parameters


def vocabulary_of_embedding(name: str, rows: int, sizes: dict[str, int]) -> str | None:
    """Whose ids an embedding layer holds: the one vocabulary of its size or, of several, the one in its name."""
    fitting = [vocabulary for vocabulary, size in sizes.items() if size == rows]
    if len(fitting) == 1:
        return fitting[0]
    return max((vocabulary for vocabulary in fitting if vocabulary in name), key=len, default=None)
