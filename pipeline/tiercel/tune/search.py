"""The search: the job as it is, and then trials for each network in turn."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from tiercel.errors import InputError, Interrupted, TiercelError
from tiercel.formats.tables.fingerprint import inputs_key
from tiercel.job.redaction import public_job
from tiercel.job.schema import Job
from tiercel.progress import say
from tiercel.store.manifest import make_key
from tiercel.store.processed import Processed
from tiercel.store.run_folder import RunFolder
from tiercel.tune.advice import Advice
from tiercel.tune.space import Space, search_spaces
from tiercel.tune.training import read_results, train_trial
from tiercel.tune.trial_data import share_processed
from tiercel.tune.trials import Trial, best_trial, load_trials, save_trials

_FIGURE_NAMES = {"retrieval": "valid ndcg@10", "ranking": "valid ranking loss"}


class Search:
    """One job's search on one state of its inputs. The caller holds the run folder's lock."""

    def __init__(self, job: Job, job_file: Path, overrides: list[str], run: RunFolder, device: str) -> None:
        self._job, self._run, self._inputs_key = job, run, inputs_key(job)
        self._fixed: Collection[str] = sorted({each.partition("=")[0].strip() for each in overrides})
        searched_keys = [key for key in self._fixed if key.startswith(("retrieval.", "ranking."))]
        data = self._inputs_key, (Processed(run.processed).manifest() or {}).get("moment_key")
        self.folder = run.tuning / make_key(public_job(job), data, searched_keys)[:12]
        self._record, self._trial_run = self.folder / "trials.json", RunFolder(self.folder / "trial")
        # Refitting and catching up learn from held-out rows, and change no figure on validation.
        unneeded = [
            "refit=false",
            *(f"{name}.catch_up=false" for name in ("retrieval", "ranking") if getattr(job, name)),
        ]
        options = [f"--run-dir={self._trial_run.root}", f"--device={device}"]
        self._arguments = [str(job_file.absolute()), *options, *(f"--set={each}" for each in (*overrides, *unneeded))]
        self.trials = load_trials(self._record)

    def run(self, wanted: int) -> None:
        """Go on until so many trials have ended. One that was under way resumes from its checkpoint."""
        unfinished = self.trials.pop() if self.trials and self.trials[-1].state == "running" else None
        if self.trials:
            say(f"Resuming the search in {self.folder}, after {len(self.trials)} of {wanted} trials.")
        if len(self.trials) < wanted:
            share_processed(self._job, self._run, self._trial_run)
        while len(self.trials) < wanted:
            self._run_next(wanted, unfinished)
            unfinished = None
        self._trial_run.clear()

    def _run_next(self, wanted: int, unfinished: Trial | None) -> None:
        advice, trial = None, unfinished or Trial(None, {})
        if self.trials:
            spaces = self._spaces()
            network = trial.network or self._next_network(spaces, wanted)
            advice = Advice(network, spaces[network], self.trials, self._job.seed)
            trial = unfinished or Trial(network, best_trial(self.trials).settings | advice.settings)
        varied = settings_text({key: trial.settings[key] for key in advice.settings}) if advice else "the job as it is"
        say(f"Trial {len(self.trials) + 1} of {wanted}: {varied}")
        outcome = self._train(trial, advice)
        self.trials.append(trial)
        save_trials(self._record, self.trials)
        say(f"  {outcome}{', the best so far' if advice and best_trial(self.trials) is trial else ''}")

    def _train(self, trial: Trial, advice: Advice | None) -> str:
        """Sets the trial's state, and returns it in words."""

        def gives_up(network: str) -> bool:
            save_trials(self._record, [*self.trials, trial])
            return advice is not None and network == trial.network and advice.is_hopeless(trial.curves[network])

        try:
            finished = train_trial(trial, self._arguments, gives_up)
        except TiercelError as error:
            if advice is None or self._ends_the_search(error):
                raise
            trial.state = "failed"
            return f"failed: {error}"
        if not finished:
            trial.state = "pruned"
            return f"stopped after epoch {len(trial.curves[trial.network or ''])}, behind the earlier trials"
        read_results(trial, self._trial_run.metrics)
        if not trial.figures:
            raise InputError(
                "No validation user chose a new item, so there is nothing to tune by. "
                "Raise `split.valid`, or set `retrieval.include_seen: true`."
            )
        trial.state = "finished"
        return figures_text(trial)

    def _ends_the_search(self, error: TiercelError) -> bool:
        """Settings can diverge or need too much memory. These failures say nothing of the settings."""
        disk_is_full = "The disk is full" in str(error)
        return isinstance(error, Interrupted) or disk_is_full or inputs_key(self._job) != self._inputs_key

    def _spaces(self) -> dict[str, Space]:
        if not (spaces := search_spaces(self._job, self.trials[0], self._fixed)):
            raise InputError("Every setting that tuning would search is fixed by --set. Leave one out.")
        return spaces

    def _next_network(self, spaces: dict[str, Space], wanted: int) -> str:
        """Each has its share of the trials in one stretch, in which what does not depend on it is not trained again."""
        names, done = list(spaces), Counter(trial.network for trial in self.trials)
        shares = Counter(names[number % len(names)] for number in range(wanted - 1))
        return next(name for name in names if done[name] < shares[name])


def settings_text(settings: dict[str, object]) -> str:
    """As `--set` takes them."""
    return " ".join(f"{key}={value}" for key, value in settings.items())


def figures_text(trial: Trial) -> str:
    """A finished trial's figures on validation."""
    return ", ".join(f"{_FIGURE_NAMES[section]} {figure:.4f}" for section, figure in trial.figures.items())
