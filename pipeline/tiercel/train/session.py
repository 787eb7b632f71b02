"""What every part of one training run shares."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tiercel.frameworks.workers import Workers
from tiercel.job.schema import Job
from tiercel.progress import say
from tiercel.store.run_folder import RunFolder
from tiercel.train.watchdog.heartbeat import Heartbeat

if TYPE_CHECKING:
    from tiercel.train.loop.warm_start import EarlierModel


@dataclass
class Session:
    job: Job
    run: RunFolder
    workers: Workers = field(default_factory=Workers)
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    data_key: str = ""  # stands for the processed data, the seed and any warm start
    retraining: bool = False  # the job was finished before, by another number of workers
    earlier: "EarlierModel | None" = None
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            say(f"warning: {text}")
