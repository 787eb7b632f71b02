"""One trial's training, in a child process that is followed by its progress lines and its metrics.json."""

import json
import math
import re
import signal
import subprocess
from collections import deque
from collections.abc import Callable
from pathlib import Path

from tiercel.child_process import end_with_parent, failure_of, tiercel_command
from tiercel.errors import Interrupted
from tiercel.tune.trials import Trial

_EPOCH = re.compile(r"(?P<network>\w+), epoch (?P<epoch>\d+): loss \S+, valid (?P<name>.+) (?P<value>-?[\d.]+)$")
_STOPPED = (Interrupted.exit_code, -signal.SIGINT, -signal.SIGTERM)
_LINES_KEPT = 200


def train_trial(trial: Trial, arguments: list[str], gives_up: Callable[[str], bool]) -> bool:
    """Run `tiercel train`, adding each epoch to the trial's curves. False if `gives_up` ended it after an epoch."""
    settings = [f"--set={key}={json.dumps(value)}" for key, value in trial.settings.items()]
    command = tiercel_command("train", *arguments, *settings)
    lines: deque[str] = deque(maxlen=_LINES_KEPT)
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        preexec_fn=end_with_parent(),
    ) as child:
        try:
            for line in child.stdout or ():
                lines.append(line)
                if not (epoch := _EPOCH.match(line)):
                    continue
                sign = -1 if "loss" in epoch["name"] else 1
                trial.curves.setdefault(epoch["network"], {})[epoch["epoch"]] = sign * float(epoch["value"])
                if gives_up(epoch["network"]):
                    return False
            child.wait()
        finally:
            child.kill()
    if child.returncode in _STOPPED:
        raise Interrupted("Interrupted. Run the same command again to resume.")
    if child.returncode:
        raise failure_of(child.returncode, list(lines))
    return True


def read_results(trial: Trial, metrics_file: Path) -> None:
    """Take a finished trial's validation figures, and the settings that training derived."""
    metrics = json.loads(metrics_file.read_text())
    for section, names in (("retrieval", ["ndcg@10"]), ("ranking", ["log_loss", "rmse"])):
        results = metrics.get(section, {})
        figure = next((results["valid"][name] for name in names if name in results.get("valid", {})), math.nan)
        if math.isfinite(figure):
            trial.figures[section] = figure
            trial.derived[section] = results.get("settings", {})
