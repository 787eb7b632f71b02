"""Raw interaction logs in, a trustworthy recommender out, on NVIDIA Merlin."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiercel.api import RunResult, run
    from tiercel.errors import InputError, TiercelError
    from tiercel.recommend.recommender import Recommender

__all__ = ["InputError", "Recommender", "RunResult", "TiercelError", "run"]

# Imported on first use, so that the command line starts at once.
_MODULES = {
    "InputError": "tiercel.errors",
    "Recommender": "tiercel.recommend.recommender",
    "RunResult": "tiercel.api",
    "TiercelError": "tiercel.errors",
    "run": "tiercel.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tiercel' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
