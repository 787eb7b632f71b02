"""Learning curves for TensorBoard, written from the results so that a resumed run has no gaps or repeats."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from tiercel.store.publishing import publish_folder


def write_curves(folder: Path, metrics: Mapping[str, Any]) -> None:
    """Replace `folder` with each model's loss and validation figure, by epoch."""
    now = time.time()
    # TensorBoard's own `Writer` uses a thread, and waits for ever if a write fails there.
    with publish_folder(folder) as staging, (staging / f"events.out.tfevents.{now:.0f}.tiercel").open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
        for tag, epoch, value in _points(metrics):
            writer.write(Event(wall_time=now, step=epoch, summary=scalar_pb(tag, value)).SerializeToString())


def _points(metrics: Mapping[str, Any]) -> Iterator[tuple[str, int, float]]:
    for section in ("retrieval", "ranking"):
        results = metrics.get(section, {})
        for epoch in results.get("epochs", []):
            yield f"{section}/loss", epoch["epoch"], epoch["loss"]
            if epoch["valid"] is not None:
                yield f"{section}/{results['monitor']}", epoch["epoch"], epoch["valid"]
