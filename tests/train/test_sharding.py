"""Tables that are sharded over real ranks, or too large to copy. The reference is the same job with a plain table."""

import importlib.util
import os
import signal

import numpy as np
import pytest

from tiercel.errors import InputError
from tiercel.store import mapped
from tiercel.train.loop import preparation

TORCH, SHARDED = "training.framework=torch", "training.shard_embeddings=true"
needs_torchrec = pytest.mark.skipif(not importlib.util.find_spec("torchrec"), reason="No TorchRec: make setup-all")


def assert_close_weights(run, other, *sections, atol):
    for section in sections:
        for ours, theirs in zip(run.weights(section), other.weights(section), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=atol)


@pytest.mark.slow
@needs_torchrec
def test_sharded_models_learn_what_plain_ones_do(both_data, train, ranks, tmp_path):
    keys = "retrieval.epochs=1", "ranking.epochs=2", "retrieval.signals.sequence=false", "ranking.model=dcn"
    plain = both_data.but(TORCH, *keys, root=tmp_path / "plain")
    sharded = plain.but(SHARDED, root=tmp_path / "sharded")
    train(plain, launcher=ranks(plain, 2)).succeeds()
    output = train(sharded, launcher=ranks(sharded, 2)).succeeds()
    assert all(f"{name}: the embedding table is sharded over 2 workers" in output for name in ("retrieval", "ranking"))
    assert_close_weights(sharded, plain, "retrieval", "ranking", atol=2e-3)
    for section, name in (("retrieval", "ndcg@10"), ("ranking", "auc")):
        assert sharded.metrics[section]["test"][name] == pytest.approx(plain.metrics[section]["test"][name], abs=2e-3)
    assert not list(sharded.folder.root.glob(".*partial*"))


@pytest.mark.slow
@needs_torchrec
@pytest.mark.exhaustive
def test_a_killed_job_resumes_with_other_shards_and_then_with_none(ranking, train, ranks):
    keys = "ranking.epochs=6", "ranking.patience=6", "ranking.batch_size=64", "training.checkpoint_seconds=0.3"
    run = ranking.but(TORCH, SHARDED, *keys)
    for workers, epoch in ((3, 1), (2, 3)):
        job = train(run, launcher=ranks(run, workers))
        job.until(lambda: f"ranking, epoch {epoch}:" in job.output and len(run.checkpoints("ranking")) == 2)  # noqa: B023
        os.kill(run.pid_of(1), signal.SIGKILL)
        assert job.finish(60) != 0
        assert job.leftovers() == []
    assert "ranking: resuming at epoch" in job.output
    assert (run.checkpoints("ranking")[-1] / "shards" / ".metadata").exists()
    assert "ranking: resuming at epoch" in train(run).succeeds()
    assert run.metrics["ranking"]["test"]["auc"] > 0.68
    assert not list(run.folder.root.glob(".*partial*"))


@pytest.mark.exhaustive
@pytest.mark.slow
@needs_torchrec
def test_a_warm_start_under_ray_fills_the_shards(ranking, train, ranks, tmp_path):
    earlier = ranking.but(TORCH, "ranking.epochs=2").trained_here()
    keys = f"training.warm_start={earlier.folder.bundle}", "ranking.epochs=1", "split.test=0.3"
    plain = earlier.but(*keys, root=tmp_path / "plain").preprocessed()
    sharded = plain.but(SHARDED, root=tmp_path / "sharded")
    train(plain, "--ray-workers", 2).succeeds()
    assert "sharded over 2 workers" in train(sharded, "--ray-workers", 2).succeeds()
    assert_close_weights(sharded, plain, "ranking", atol=2e-3)


@pytest.mark.slow
@pytest.mark.ci_runs("torch")
def test_a_table_that_is_copied_through_the_disk_ends_the_same(ranking, framework, monkeypatch, tmp_path):
    plain = ranking.but(framework, "ranking.epochs=3").trained_here()
    monkeypatch.setattr(mapped, "LARGE_BYTES", 20_000)
    monkeypatch.setattr(mapped, "BLOCK_BYTES", 4_000)
    large = plain.but(root=tmp_path / "large").trained_here()
    assert_close_weights(large, plain, "ranking", atol=1e-6)
    assert large.metrics["ranking"]["test"]["auc"] == pytest.approx(plain.metrics["ranking"]["test"]["auc"], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "remedy"), [((), "train in PyTorch, on several workers"), ((TORCH,), "train on several workers")]
)
def test_a_table_that_fits_nowhere_is_refused_with_the_sizes_and_the_remedy(ranking, monkeypatch, keys, remedy):
    monkeypatch.setattr(preparation, "free_host_bytes", lambda _: 1_000)
    with pytest.raises(InputError, match=rf"Training needs about .* is free.*divide the table among workers, {remedy}"):
        ranking.but(*keys).trained_here()
