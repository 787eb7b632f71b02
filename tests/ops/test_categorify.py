import shutil

import numpy as np
import nvtabular as nvt
import pandas as pd
import pyarrow as pa
import pytest

from tiercel import ops
from tiercel.errors import InputError


@pytest.mark.parametrize("options", [{}, {"freq_threshold": 8}, {"max_size": 6}, {"dtype": "int32"}])
def test_matches_stock(fit, frame, values, options):
    """No two ids are equally frequent, as stock leaves the order of those to chance."""
    ids = np.random.default_rng(0).permutation(np.repeat([None, *"abcdefgh"], [20, *range(1, 25, 3)])).tolist()
    columns = {"x": ids, "y": ["a"] * len(ids), "l": [[id_] * 2 if id_ else ["h"] for id_ in ids]}
    later = {"x": ["h", None, "new", "a"], "y": ["a", "b", "c", "d"], "l": [["h", "new"], [], ["a"], ["g"]]}
    ours = fit(["x", ["y", "l"]] >> ops.Categorify(**options), frame(**columns))
    stock = fit(["x", ["y", "l"]] >> nvt.ops.Categorify(**options), pd.DataFrame(columns))
    found, wanted = ours.transform(frame(**later)), stock.transform(pd.DataFrame(later))
    for name in columns:
        assert values(found[name]) == values(wanted[name])
        a, b = ours.output_schema[name], stock.output_schema[name]
        assert (a.int_domain, a.tags, a.is_list) == (b.int_domain, b.tags, b.is_list)
        assert a.dtype.to_numpy == b.dtype.to_numpy
        assert a.properties["embedding_sizes"] == b.properties["embedding_sizes"]


@pytest.mark.parametrize("dtype", ["Int64", object, pd.ArrowDtype(pa.int64())])
def test_large_ids_beside_a_null_stay_apart(fit, values, dtype):
    data = pd.DataFrame({"x": pd.array([2**55 + 1, 2**55 + 2, None], dtype=dtype)})
    assert values(fit(["x"] >> ops.Categorify(), data).transform(data)["x"]) == [3, 4, 1]


def test_large_ids_that_pandas_has_already_rounded_are_refused(fit):
    with pytest.raises(InputError, match="lost digits"):
        fit(["x"] >> ops.Categorify(), pa.table({"x": [2**55 + 1, 2**55 + 2, None]}).to_pandas())


@pytest.mark.parametrize("known", ["5", 5, 5.0])
def test_an_id_is_the_same_in_any_type(fit, frame, values, known):
    workflow = fit(["x"] >> ops.Categorify(), frame(x=[known]))
    asked = [frame(x=[5, 6]), frame(x=["5", "05"]), frame(x=[5.0, 5.9]), pd.DataFrame({"x": [5, "a"]})]
    asked.append(pd.DataFrame({"x": pd.Categorical([5, 6])}))
    assert [values(workflow.transform(data)["x"]) for data in asked] == [[3, 2]] * 5


def test_nulls_first_met_late_or_filling_a_partition(fit, frame, values):
    workflow = fit(["x"] >> ops.Categorify(), frame(x=["a", "b", "b"]))
    assert values(workflow.transform(frame(x=["a", None]))["x"]) == [4, 1]
    assert values(workflow.transform(frame(x=[None]))["x"]) == [1]
    data = frame(x=[None, None, "a", "a", None, None])
    assert values(fit(["x"] >> ops.Categorify(), data).transform(nvt.Dataset(data)).compute()["x"]) == [
        1,
        1,
        3,
        3,
        1,
        1,
    ]


def test_the_index_is_not_a_position(fit, frame, values):
    data = frame(x=["a", None, "b", "a"])
    workflow = fit(["x"] >> ops.Categorify(), data)
    encoded = workflow.transform(data.set_axis([3, 2, 1, 1]))
    assert (values(encoded["x"]), encoded.index.tolist()) == ([3, 1, 4, 3], [3, 2, 1, 1])


def test_two_workflows_in_one_folder_keep_their_own_vocabularies(fit, frame, values, tmp_path):
    first, second = (fit(["x"] >> ops.Categorify(), frame(x=[known])) for known in "ab")
    first.save(tmp_path / "saved")
    moved = nvt.Workflow.load(shutil.move(tmp_path / "saved", tmp_path / "moved"))
    assert [values(w.transform(frame(x=["a", "b"]))["x"]) for w in (first, second, moved)] == [[3, 2], [2, 3], [3, 2]]


def test_hash_buckets_come_before_the_known_ids(fit, frame, values):
    workflow = fit(["x"] >> ops.Categorify(freq_threshold=2, num_buckets=4), frame(x=[0, 0, 1]))
    known, *others = values(workflow.transform(frame(x=list(range(99))))["x"])
    assert (known, set(others), workflow.output_schema["x"].int_domain.max) == (6, {2, 3, 4, 5}, 6)
