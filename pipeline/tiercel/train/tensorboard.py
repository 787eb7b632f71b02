"""Learning curves for TensorBoard, written from the results so that a resumed run has no gaps or repeats."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.summary import Writer

from tiercel.store.publishing import publish_folder


def write_curves(folder: Path, metrics: Mapping[str, Any]) -> None:
    """Replace `folder` with each model's loss and validation figure, by epoch."""
    with publish_folder(folder) as staging:
        writer = Writer(str(staging))
        for section in ("retrieval", "ranking"):
            results = metrics.get(section, {})
            for epoch in results.get("epochs", []):
                writer.add_scalar(f"{section}/loss", epoch["loss"], epoch["epoch"])
                if epoch["valid"] is not None:
                    writer.add_scalar(f"{section}/{results['monitor']}", epoch["valid"], epoch["epoch"])
        writer.close()
