"""Optuna's part: which settings to try, and when to give up on them.

Its study is built from the record for each trial, so a search that resumes goes on as it would have.
"""

from typing import Any

import optuna
from optuna.trial import TrialState, create_trial

from tiercel.tune.space import Space
from tiercel.tune.trials import Trial, merit, section_of

_RANDOM_TRIALS = 4
_EPOCHS_BEFORE_PRUNING = 2
_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Advice:
    """For the next trial of one network, after the `earlier` trials of the whole search."""

    def __init__(self, network: str, space: Space, earlier: list[Trial], seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed + len(earlier)),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=_EPOCHS_BEFORE_PRUNING),
        )
        for trial in earlier:
            if trial.network in (None, network):
                study.add_trial(_as_optunas(trial, network, space))
        self._trial = study.ask(space)
        self._reported: set[str] = set()

    @property
    def settings(self) -> dict[str, Any]:
        """By dotted key, to three digits."""
        chosen = self._trial.params
        return {key: float(f"{value:.3g}") if isinstance(value, float) else value for key, value in chosen.items()}

    def is_hopeless(self, curve: dict[str, float]) -> bool:
        """Whether its best epoch so far is below the finished trials' median at this epoch."""
        for epoch in curve.keys() - self._reported:
            self._trial.report(curve[epoch], int(epoch))
        self._reported |= curve.keys()
        return self._trial.should_prune()


def _as_optunas(trial: Trial, network: str, space: Space) -> optuna.trial.FrozenTrial:
    derived = trial.derived.get(network, {})
    tried = {key: trial.settings.get(key, derived.get(key.rpartition(".")[2])) for key in space}
    params = {key: value for key, value in tried.items() if _holds(space[key], value)}
    return create_trial(
        state=_STATES[trial.state],
        value=merit(trial, section_of(network)) if trial.state == "finished" else None,
        params=params,
        distributions={key: space[key] for key in params},
        intermediate_values={int(epoch): value for epoch, value in trial.curves.get(network, {}).items()},
    )


def _holds(distribution: Any, value: Any) -> bool:
    """The job's own settings may lie outside the ranges."""
    if hasattr(distribution, "choices"):
        return value in distribution.choices
    return value is not None and distribution.low <= value <= distribution.high
