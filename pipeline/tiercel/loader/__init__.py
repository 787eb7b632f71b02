"""`Loader` and `TorchLoader`, to use in place of Merlin's loaders for TensorFlow and for PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiercel.frameworks.tensorflow.loader import Loader
    from tiercel.frameworks.torch.loader import TorchLoader as TorchLoader

__all__ = ["Loader"]  # `import *` must not need PyTorch.

# Each imports its framework, which the rest of this package does not need.
_FRAMEWORKS = {"Loader": "tensorflow", "TorchLoader": "torch"}


def __getattr__(name: str) -> Any:
    if name not in _FRAMEWORKS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"tiercel.frameworks.{_FRAMEWORKS[name]}.loader"), name)
