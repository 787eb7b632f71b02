"""What every part of one training run shares."""

from dataclasses import dataclass, field
from pathlib import Path

from tiercel.frameworks.interface import Framework
from tiercel.frameworks.workers import Workers
from tiercel.progress import say
from tiercel.train.loop.warm_start import EarlierModel
from tiercel.train.watchdog.heartbeat import Heartbeat


@dataclass
class Session:
    """One worker's view of a run."""

    framework: Framework
    checkpoints: Path
    seed: int = 0
    checkpoint_seconds: float = float("inf")
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    data_key: str = ""  # stands for the processed data, the seed, the framework and any warm start
    retraining: bool = False  # the job was finished before, by another number of workers
    earlier: EarlierModel | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def workers(self) -> Workers:
        """The group that this worker belongs to."""
        return self.framework.workers

    def warn(self, text: str) -> None:
        """Say it now, and keep it for the report."""
        if text not in self.warnings:
            self.warnings.append(text)
            say(f"warning: {text}")
