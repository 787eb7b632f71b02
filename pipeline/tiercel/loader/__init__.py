"""`Loader`, to use in place of Merlin's."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiercel.frameworks.tensorflow.loader import Loader

__all__ = ["Loader"]


def __getattr__(name: str) -> Any:
    if name != "Loader":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tiercel.frameworks.tensorflow.loader import (
        Loader,  # Imports TensorFlow, which the rest of this package does not need.
    )

    return Loader
