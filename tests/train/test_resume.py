"""Real processes, ended in the middle."""

import os
import resource
import signal

import numpy as np
import pytest

from tiercel.store.manifest import checksums

# A checkpoint after every step makes most moments of the run the middle of one.
OFTEN = "training.checkpoint_seconds=0.001"


def assert_same_weights(run, other, *sections):
    for section in sections:
        for ours, theirs in zip(run.weights(section), other.weights(section), strict=True):
            np.testing.assert_array_equal(ours, theirs)


def taken(run, name):
    return max((int(folder.name) for folder in run.checkpoints(name)), default=0)


@pytest.mark.slow
@pytest.mark.ci_runs("tensorflow")
def test_a_run_killed_again_and_again_ends_with_the_same_weights(both_data, framework, train, tmp_path):
    alone = both_data.but(framework, "retrieval.epochs=3", "ranking.epochs=3", root=tmp_path / "alone")
    killed = alone.but(OFTEN, root=tmp_path / "killed")
    reference = train(alone)

    def writing(name, after):
        return lambda: taken(killed, name) > after and any((killed.folder.checkpoints / name).glob(".*partial*"))

    for moment in (writing("retrieval", 70), writing("ranking", 110), lambda: any(killed.folder.root.glob(".bundle*"))):
        attempt = train(killed)
        attempt.until(moment)
        attempt.process.kill()
        assert attempt.leftovers() == []
    assert "ranking: resuming at epoch" in attempt.output
    train(killed).succeeds()
    reference.succeeds()
    assert_same_weights(killed, alone, "retrieval", "ranking")
    assert killed.metrics["retrieval"]["test"] == alone.metrics["retrieval"]["test"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_sigterm_and_ctrl_c_take_a_checkpoint_within_the_epoch(ranking, train, tmp_path):
    run = ranking.but("ranking.epochs=1", "ranking.batch_size=2")
    reference = train(alone := run.but(root=tmp_path / "alone"))
    for count, number in enumerate((signal.SIGTERM, signal.SIGINT), start=1):
        attempt = train(run)
        status = run.folder.root / "workers" / "rank-0.json"
        status.unlink(missing_ok=True)
        attempt.until(lambda: status.exists() and " steps" in status.read_text())  # noqa: B023
        os.killpg(attempt.process.pid, number)
        assert attempt.finish() == 130
        assert attempt.output.endswith("Run the same command again to resume.\n")
        assert taken(run, "ranking") == count
    assert "resuming at epoch 1, step" in train(run).succeeds()
    reference.succeeds()
    assert_same_weights(run, alone, "ranking")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_users_model_with_dropout_and_adam_resumes_exactly(ranking, framework, train, tmp_path):
    module = "own_torch_models" if "torch" in framework else "own_keras_models"
    alone = ranking.but(framework, f"ranking.model={module}:ranker", "ranking.epochs=2", root=tmp_path / "alone")
    killed = alone.but(OFTEN, root=tmp_path / "killed")
    reference, attempt = train(alone), train(killed)
    attempt.until(lambda: taken(killed, "ranking") > 30)
    attempt.end()
    assert "resuming at epoch 1, step" in train(alone.but(root=killed.folder.root)).succeeds()
    reference.succeeds()
    assert_same_weights(killed, alone, "ranking")


@pytest.mark.slow
def test_a_full_disk_is_one_message_and_leaves_the_last_bundle_whole(ranking, train):
    run = ranking.but("ranking.epochs=1").trained_here()
    before = checksums(run.folder.bundle), run.metrics
    attempt = train(
        run.but("ranking.epochs=2"), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    )
    assert attempt.finish() == 1
    assert "error: The disk is full" in attempt.output
    assert "Traceback" not in attempt.output
    assert (checksums(run.folder.bundle), run.metrics) == before


def test_a_second_run_on_one_folder_is_refused(ranking, train):
    with ranking.folder.lock():
        attempt = train(ranking)
        assert attempt.finish() == 2
    assert f"is in use by process {os.getpid()}" in attempt.output
