"""The shards in a checkpoint, by `torch.distributed.checkpoint`, which lets any number of workers read them."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as checkpoint

from tiercel.errors import TiercelError, explain


def save_shards(folder: Path, weights: Mapping[str, Any]) -> None:
    """Every worker calls this, with the sharded weights by their names in the checkpoint."""
    _run(checkpoint.save, {name: weight.state for name, weight in weights.items()}, folder)


def load_shards(folder: Path, weights: Mapping[str, Any], are_sharded: bool) -> None:
    """The reverse. Weights that are no longer sharded get all the rows."""
    _run(checkpoint.load, {name: weight.state for name, weight in weights.items()}, folder, no_dist=not are_sharded)
    for weight in weights.values() if are_sharded else ():
        weight.published = None


def _run(action: Any, state: dict[str, Any], folder: Path, **options: bool) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            action(state, checkpoint_id=folder, **options)
    except checkpoint.CheckpointException as error:
        cause = next(iter(error.failures.values()))[0]
        raise explain(cause) or TiercelError(f"Cannot use the shards in {folder}: {cause}") from None
