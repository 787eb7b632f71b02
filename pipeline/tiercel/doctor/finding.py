"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """A `problem` stops the main job; a `warning` may hurt it; an `absent` part is optional."""

    status: Literal["ok", "absent", "warning", "problem"]
    subject: str
    detail: str
    remedy: str = ""

    def __str__(self) -> str:
        line = f"{self.status:<8} {self.subject:<20} {self.detail}"
        return f"{line}\n{'':<29} -> {self.remedy}" if self.remedy else line
