import merlin.dataloader.torch as stock
import numpy as np
import pandas as pd
import pytest
import torch
from merlin.io import Dataset
from merlin.schema import Tags

from tiercel.loader import TorchLoader


@pytest.fixture
def dataset():
    frame = pd.DataFrame({"x": np.arange(10.0), "tags": [[n] * (1 + n % 3) for n in range(10)], "y": np.arange(10) % 2})
    dataset = Dataset(frame)
    dataset.schema["y"] = dataset.schema["y"].with_tags(Tags.TARGET)
    return dataset


def test_batches_equal_the_stock_loaders(dataset):
    with stock.Loader(dataset, 4, shuffle=False) as theirs:
        expected = list(theirs)
    loader = TorchLoader(dataset, 4, shuffle=False)
    assert isinstance(loader, stock.Loader)
    torch.testing.assert_close(list(loader), expected)


def test_the_gpus_way_of_shuffling_and_cutting_gives_the_same_batches(dataset, request):
    expected = list(TorchLoader(dataset, 4))
    request.getfixturevalue("simulated_gpu")
    torch.testing.assert_close(list(TorchLoader(dataset, 4)), expected)


def test_ranks_take_equal_steps_and_share_every_row_once_in_a_new_order_each_epoch(dataset):
    loaders = [TorchLoader(dataset, 4, global_size=3, global_rank=rank) for rank in range(3)]
    epochs = [[[features["x"].tolist() for features, _ in loader] for loader in loaders] for _ in range(2)]
    for ranks in epochs:
        assert [len(batches) for batches in ranks] == [2, 2, 2]
        assert sorted(row for batches in ranks for batch in batches for row in batch) == list(range(10))
    assert epochs[0] != epochs[1]


def test_a_data_loader_takes_it_but_not_with_workers_that_would_repeat_rows(dataset):
    loader = TorchLoader(dataset, 4)
    assert len(list(torch.utils.data.DataLoader(loader, batch_size=None))) == 3
    with pytest.raises(ValueError, match="would yield every row"):
        list(torch.utils.data.DataLoader(loader, batch_size=None, num_workers=2))
