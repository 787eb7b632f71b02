import numpy as np

from tiercel.train.loop.checkpoints import Checkpoints


def saved(folder, key, steps):
    checkpoints = Checkpoints(folder, key)
    for step in steps:
        checkpoints.save(
            {"step": step}, {"weights": [np.full((2, 3), step, np.float32), np.array(step), np.zeros((0, 4))]}
        )
    return checkpoints


def test_the_latest_comes_back_and_only_two_are_kept(tmp_path):
    state, arrays, _ = saved(tmp_path, "job", range(4)).latest()
    assert state == {"step": 3}
    assert [array.tolist() for array in arrays["weights"]] == [[[3] * 3] * 2, 3, []]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_torn_checkpoint_is_skipped(tmp_path):
    checkpoints = saved(tmp_path, "job", range(2))
    file = max(tmp_path.iterdir()) / "weights-0.npy"
    file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    assert checkpoints.latest()[0] == {"step": 0}


def test_another_jobs_checkpoint_is_never_used(tmp_path):
    saved(tmp_path, "job", range(2))
    assert Checkpoints(tmp_path, "other job").latest() is None
