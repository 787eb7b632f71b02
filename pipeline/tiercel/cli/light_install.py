"""The install that only answers from bundles."""

from importlib.util import find_spec

from tiercel.errors import InputError


def is_light_install() -> bool:
    """Whether Merlin and Dask were left out, as opposed to one of them being broken."""
    return not any(map(find_spec, ("merlin", "nvtabular", "dask")))


def require_training_packages() -> None:
    """Refuse a command that needs what the light install leaves out."""
    if is_light_install():
        raise InputError(
            "This install only answers from bundles, and has no Merlin to preprocess or train with. "
            "Run `pip install .` in the checkout, in another environment: see docs/install.md."
        )
