import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from tiercel import InputError
from tiercel.cli.tune import tune
from tiercel.job.document import read_document
from tiercel.job.loading import load_job
from tiercel.store.processed import Processed
from tiercel.store.run_folder import RunFolder
from tiercel.tune.advice import Advice
from tiercel.tune.best_job import write_best_job
from tiercel.tune.space import search_spaces
from tiercel.tune.training import train_trial
from tiercel.tune.trial_data import share_processed
from tiercel.tune.trials import Trial, best_trial

DERIVED = {"optimizer": "adagrad", "batch_size": 64, "learning_rate": 5.0, "dropout": 0.2}


def finished(network, ndcg, loss, **more):
    return Trial(network, more.pop("settings", {}), "finished", figures={"retrieval": ndcg, "ranking": loss}, **more)


def first_trial(**curves):
    return finished(None, 0.2, 0.5, curves=curves, derived={"retrieval": DERIVED, "ranking": DERIVED})


def test_the_best_trial_is_never_worse_than_the_first_on_either_figure():
    trials = [first_trial(), finished("retrieval", 0.1, 0.4), Trial("retrieval", {}, "pruned")]
    assert best_trial(trials) is trials[0]
    trials += [finished("retrieval", 0.3, 0.5), finished("ranking", 0.19, 0.1), finished("ranking", 0.3, 0.6)]
    assert best_trial(trials) is trials[3]
    assert best_trial([*trials, finished("ranking", 0.3, 0.4)]).network == "ranking"


def test_every_proposal_is_a_valid_job_that_repeats_and_leaves_fixed_keys_alone(trained_job):
    first, fixed = first_trial(sequence={"1": 0.1}), ["ranking.bottom=[32, 8]", "retrieval.dropout=0.1"]
    spaces = search_spaces(load_job(trained_job, fixed), first, ["retrieval.dropout"])
    assert list(spaces) == ["retrieval", "sequence", "ranking"]
    for network, space in spaces.items():
        trials = [first]
        for number in range(6):
            settings = Advice(network, space, trials, 0).settings
            assert settings == Advice(network, space, trials, 0).settings != trials[-1].settings
            job = load_job(trained_job, [*fixed, *(f"{key}={value}" for key, value in settings.items())])
            assert job.retrieval.dropout == 0.1
            trials.append(finished(network, number / 10, 0.5, settings=settings))


def test_a_trial_is_given_up_once_it_trails_after_its_second_epoch(trained_job):
    first = first_trial(ranking={"1": -0.6, "2": -0.5, "3": -0.4})
    space = search_spaces(load_job(trained_job), first, [])["ranking"]
    curves = {"1": -0.9}, {"1": -0.9, "2": -0.45}, {"1": -0.9, "2": -0.55}
    assert [Advice("ranking", space, [first], 0).is_hopeless(curve) for curve in curves] == [False, False, True]


def test_the_written_job_means_the_same_from_another_folder(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "version: 1\nranking: {}\nevents:\n  path: {train: a.csv, valid: /b.csv, test: 's3://bucket/c'}\n"
        "  label: '1e3'\n  categorical: ['007', 'no', 'null', 'a: b', \"é\\t\"]\n"
        "  where: {column: t, above: 2020-01-31}"
    )
    trials = [first_trial(), finished("ranking", 0.2, 0.4, settings={"ranking.learning_rate": 1e-05})]
    write_best_job(read_document(tmp_path / "job.yaml"), trials, tmp_path / "far/away/best.yaml")
    assert load_job(tmp_path / "far/away/best.yaml") == load_job(tmp_path / "job.yaml", ["ranking.learning_rate=1e-5"])
    assert "../../a.csv" in (tmp_path / "far/away/best.yaml").read_text()


def test_trials_get_the_processed_data_without_the_test_split(trained, trained_job, tmp_path):
    job, trial = load_job(trained_job), RunFolder(tmp_path / "trial")
    share_processed(job, trained, trial)
    assert Processed(trial.processed).verified_manifest(job)["rows"]["test"] == 0
    assert not list(trial.processed.rglob("*test*"))
    (trial.processed / "mine.txt").write_text("kept")
    trial.clear()
    (trial.processed / "mine.txt").unlink()
    trial.clear()
    assert not trial.root.exists() and Processed(trained.processed).damage() is None


@pytest.mark.parametrize(
    ("name", "message"),
    [("sample.yaml", "being tuned"), ("events.csv", "ends in .yaml"), ("events.csv/a.yaml", "is not a folder")],
)
def test_a_bad_output_is_refused_before_any_work(trained_job, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        tune(trained_job, 2, trained_job.parent / name, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.fixture
def ranking_job(trained_job, tmp_path):
    (tmp_path / "job.yaml").write_text(
        f"version: 1\nevents:\n  path: {os.path.relpath(trained_job.parent / 'events.csv', tmp_path)}\n  time: time\n"
        "  label: {column: rating, at_least: 4}\nusers: {id: user_id}\nitems: {id: item_id}\nrefit: true\n"
        "ranking: {epochs: 3, learning_rate: 0.0001, calibrate: false}\n"
    )
    return tmp_path / "job.yaml"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_killed_search_resumes_and_its_job_gives_the_figure_that_won(tiercel, ranking_job, tmp_path):
    run, output = RunFolder(tmp_path / "run"), tmp_path / "tuned/best.yaml"
    arguments = ["tune", str(ranking_job), "--trials=2", f"--output={output}", f"--run-dir={run.root}"]
    with subprocess.Popen([sys.executable, "-m", "tiercel", *arguments], stderr=subprocess.PIPE, text=True) as search:
        assert any(line.startswith("Trial 2 of 2") for line in search.stderr)
        time.sleep(0.5)
        search.send_signal(signal.SIGKILL)
    (metrics,) = run.tuning.glob("*/trial/metrics.json")
    assert "test" not in json.loads(metrics.read_text())["ranking"]

    resumed = tiercel(*arguments)
    assert "processed is up to date" in resumed.stderr and "Trial 1" not in resumed.stderr
    (record,) = (path for path in run.tuning.rglob("*") if path.is_file())
    first, second = json.loads(record.read_text())["trials"]
    assert first["settings"] == {} and second["figures"]["ranking"] < first["figures"]["ranking"]
    assert re.search("best, trial 2 of 2", resumed.stdout)

    pruned = Trial("ranking", {})
    assert not train_trial(pruned, [str(ranking_job), f"--run-dir={run.root}"], lambda network: True)
    assert pruned.curves == {"ranking": {"1": first["curves"]["ranking"]["1"]}} and not run.bundle.exists()

    tiercel("train", output.name, f"--run-dir={run.root}", cwd=output.parent)
    trained = json.loads(run.metrics.read_text())["ranking"]["valid"]
    assert trained["log_loss"] == pytest.approx(second["figures"]["ranking"])
