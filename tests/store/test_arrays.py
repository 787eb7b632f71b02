import errno
import resource
from contextlib import contextmanager

import numpy as np
import pytest

from tiercel.store.arrays import save_array, save_arrays

ARRAYS = [np.float32(2), np.zeros((0, 3)), np.arange(12).reshape(3, 4).T, np.array([True, False]), np.array(["ab"])]


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("array", ARRAYS)
def test_numpy_reads_them_back(tmp_path, array):
    save_array(tmp_path / "one.npy", array)
    save_arrays(tmp_path / "some.npz", {"a.b": array})
    for found in (np.load(tmp_path / "one.npy"), np.load(tmp_path / "some.npz")["a.b"]):
        assert (found.shape, found.dtype, found.tolist()) == (array.shape, array.dtype, array.tolist())


@pytest.mark.parametrize("values", [100, 100_000])
@pytest.mark.parametrize("save", [save_array, lambda path, array: save_arrays(path, {"a": array})])
def test_a_write_that_is_cut_short_raises_with_its_cause(tmp_path, save, values):
    with pytest.raises(OSError) as raised, files_of_at_most(300):
        save(tmp_path / "file", np.zeros(values))
    assert raised.value.errno == errno.EFBIG
