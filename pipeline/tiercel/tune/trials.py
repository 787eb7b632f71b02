"""The record of a search, which is all that resuming it needs, and the rule that picks its best trial."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from tiercel.errors import InputError
from tiercel.store.publishing import publish_file


@dataclass
class Trial:
    """One training. It varies the settings of one network, and keeps the best so far for the others."""

    network: str | None  # None for the first trial, which is the job as it is
    settings: dict[str, Any]  # all that it changes in the job, by dotted key
    state: Literal["running", "finished", "pruned", "failed"] = "running"
    curves: dict[str, dict[str, float]] = field(default_factory=dict)  # by network and epoch; higher is better
    figures: dict[str, float] = field(default_factory=dict)  # on validation, by the job's section
    derived: dict[str, dict[str, Any]] = field(default_factory=dict)  # the settings that training used, by network


def section_of(network: str) -> str:
    """The part of the job whose validation figure judges this network."""
    return "ranking" if network == "ranking" else "retrieval"


def merit(trial: Trial, section: str) -> float:
    """Higher is better: retrieval's figure is its NDCG, and ranking's a loss."""
    return trial.figures[section] if section == "retrieval" else -trial.figures[section]


def best_trial(trials: list[Trial]) -> Trial:
    """A trial takes the lead if it improves its own figure, and leaves no figure worse than the first trial's."""
    first = best = trials[0]
    for trial in trials[1:]:
        if trial.state != "finished" or trial.network is None:
            continue
        improves = merit(trial, section_of(trial.network)) > merit(best, section_of(trial.network))
        if improves and all(merit(trial, section) >= merit(first, section) for section in first.figures):
            best = trial
    return best


def load_trials(path: Path) -> list[Trial]:
    """Empty if the search has not begun."""
    if not path.exists():
        return []
    try:
        return [Trial(**values) for values in json.loads(path.read_bytes())["trials"]]
    except (ValueError, KeyError, TypeError, IsADirectoryError):
        raise InputError(f"{path} is not a record of trials, or is damaged. Move it to start afresh.") from None


def save_trials(path: Path, trials: list[Trial]) -> None:
    """Replace the record in one step."""
    with publish_file(path) as staging:
        staging.write_text(json.dumps({"trials": [asdict(trial) for trial in trials]}, indent=1) + "\n")
