import numpy as np
import pytest

from tiercel.store.timelines import Timelines


@pytest.fixture
def timelines_of():
    def make(items, times=None):
        bounds = np.cumsum([0, *map(len, items)])
        return Timelines(bounds, np.concatenate(items).astype(np.int32), times and np.concatenate(times).astype(int))

    return make
