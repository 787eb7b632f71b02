"""Learning curves for TensorBoard, written from the results so that a resumed run has no gaps or repeats."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tiercel.store.publishing import publish_folder


def write_curves(folder: Path, metrics: Mapping[str, Any]) -> None:
    with publish_folder(folder) as staging:
        writer = tf.summary.create_file_writer(str(staging))
        with writer.as_default():
            for section in ("retrieval", "ranking"):
                results = metrics.get(section, {})
                for epoch in results.get("epochs", []):
                    tf.summary.scalar(f"{section}/loss", epoch["loss"], epoch["epoch"])
                    if epoch["valid"] is not None:
                        tf.summary.scalar(f"{section}/{results['monitor']}", epoch["valid"], epoch["epoch"])
        writer.close()
