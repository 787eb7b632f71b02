import threading

import merlin.dataloader.tensorflow as stock
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from merlin.io import Dataset
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.errors import InputError
from tiercel.loader import Loader, blocks, stream


def write(folder, sizes, row_group_size=None):
    folder.mkdir(exist_ok=True)
    for number, rows in enumerate(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])):
        table = pa.table({"row": rows, "tags": pa.array([[row] * (row % 3) for row in rows], pa.list_(pa.int64()))})
        pq.write_table(table, folder / f"part-{number}.parquet", row_group_size=row_group_size)
    schema = Schema([ColumnSchema("row", dtype=np.int64), ColumnSchema("tags", dtype=np.int64, dims=(None, None))])
    return Dataset(str(folder), engine="parquet", schema=schema)


def lists(folder, values, dims):
    pq.write_table(pa.table({"tags": pa.array(values, pa.list_(pa.int64()))}), folder / "part.parquet")
    return Dataset(str(folder), engine="parquet", schema=Schema([ColumnSchema("tags", dtype=np.int64, dims=dims)]))


def rows_of(batches):
    return [int(row) for features, _ in batches for row in features["row"].numpy()]


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(stream, "WINDOW_ROWS", 256)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 50)


def test_batches_equal_the_stock_loaders():
    frame = pd.DataFrame({"x": np.arange(10.0), "tags": [[n] * (1 + n % 3) for n in range(10)], "y": np.arange(10) % 2})
    dataset = Dataset(frame)
    dataset.schema["y"] = dataset.schema["y"].with_tags(Tags.TARGET)
    with stock.Loader(dataset, 4, shuffle=False) as theirs:
        expected = list(theirs)
    found = list(Loader(dataset, 4, shuffle=False))
    tf.nest.map_structure(np.testing.assert_array_equal, found, expected)


def test_shuffling_mixes_partitions_and_keeps_lists_with_their_rows(tmp_path):
    batches = list(Loader(write(tmp_path, [200] * 10), 13))
    assert abs(np.corrcoef(rows_of(batches), np.arange(2000))[0, 1]) < 0.1
    for features, _ in batches:
        found = tf.RaggedTensor.from_row_splits(features["tags__values"], features["tags__offsets"]).to_list()
        assert found == [[row] * (row % 3) for row in features["row"].numpy()]


def test_a_seed_repeats_its_epochs_whatever_else_draws_random_numbers(tmp_path, small_windows):
    dataset = write(tmp_path, [300, 500])
    first, second = Loader(dataset, 32, seed=5), Loader(dataset, 32, seed=5)
    epochs = [rows_of(first), rows_of(first)]
    np.random.seed(1)
    assert [rows_of(second), rows_of(second)] == epochs
    assert epochs[0] != epochs[1]
    assert epochs[0] != rows_of(Loader(dataset, 32, seed=6))


def test_the_files_layout_does_not_change_the_examples(tmp_path):
    layouts = [write(tmp_path / "one", [900]), write(tmp_path / "many", [1, 499, 0, 400], row_group_size=77)]
    assert rows_of(Loader(layouts[0], 64)) == rows_of(Loader(layouts[1], 64))


def test_a_huge_row_group_is_shuffled_in_bounded_windows(tmp_path, small_windows):
    rows = rows_of(Loader(write(tmp_path, [5000]), 64))
    assert sorted(rows) == list(range(5000))
    assert abs(np.corrcoef(rows, np.arange(5000))[0, 1]) < 0.3


def test_an_epoch_resumes_at_any_step(tmp_path, small_windows):
    loader = Loader(write(tmp_path, [700, 300]), 64)
    whole = [batch["row"].tolist() for batch in loader.arrays(3)]
    for step in (1, 4, 15, 16):
        assert [batch["row"].tolist() for batch in loader.arrays(3, step)] == whole[step:]


def test_drop_last_ends_even_with_nothing_to_give(tmp_path):
    dataset = write(tmp_path, [1000, 10])
    assert len(rows_of(Loader(dataset, 1000, drop_last=True))) == 1000
    assert list(Loader(dataset, 2000, drop_last=True)) == []


def test_ranks_share_the_rows_and_rank_zero_is_honoured(tmp_path):
    dataset = write(tmp_path, [256, 64])
    shares = [Loader(dataset, 50, global_size=3, global_rank=rank) for rank in range(3)]
    assert [len(list(share)) for share in shares] == [7, 7, 7]
    assert sorted(row for share in shares for row in rows_of(share)) == list(range(320))


def test_an_idle_loader_has_no_thread_at_work(tmp_path, small_windows):
    batches = iter(Loader(write(tmp_path, [2000]), 64))
    next(batches)
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("tiercel-loader")]
    batches.close()
    assert threads
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.parametrize("shuffle", [False, True])
def test_keras_sees_every_row_once_an_epoch(tmp_path, shuffle):
    seen = []

    class Recorder(tf.keras.Model):
        def call(self, features):
            return features["row"]

        def train_step(self, batch):
            seen.extend(tf.keras.utils.unpack_x_y_sample_weight(batch)[0]["row"].numpy().tolist())
            return {}

    model, loader = Recorder(), Loader(write(tmp_path, [50, 45]), 10, shuffle)
    model.compile(run_eagerly=True)
    model.fit(loader, epochs=2, verbose=0)
    assert sorted(seen[:95]) == sorted(seen[95:]) == list(range(95))
    assert shuffle or model.predict(loader, verbose=0).tolist() == list(range(95))


def test_short_lists_under_a_fixed_schema_are_padded_not_shifted(tmp_path):
    features, _ = Loader(lists(tmp_path, [[1, 1], [2], [3, 3, 3]], (None, 3)), 3, shuffle=False).peek()
    assert features["tags"].numpy().tolist() == [[1, 1, 0], [2, 0, 0], [3, 3, 3]]


def test_a_list_longer_than_its_schema_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"part\.parquet: the column tags has a list of 3"):
        list(Loader(lists(tmp_path, [[1, 1], [2], [3, 3, 3]], (None, 2)), 3))


def test_a_last_batch_of_empty_lists(tmp_path):
    *_, (last, _) = Loader(lists(tmp_path, [[1], [2], [], None], (None, None)), 2, shuffle=False)
    assert (last["tags__values"].numpy().tolist(), last["tags__offsets"].numpy().tolist()) == ([], [0, 0, 0])


@pytest.mark.parametrize("bad", [np.nan, np.inf, None])
def test_a_value_that_is_not_finite_stops_the_epoch(tmp_path, bad):
    pq.write_table(pa.table({"price": pa.array([1.0, bad])}), tmp_path / "part.parquet")
    with pytest.raises(InputError, match="the column price holds a null, NaN or infinity"):
        list(Loader(tmp_path, 2))
