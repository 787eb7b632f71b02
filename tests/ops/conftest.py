import dask.dataframe as dd
import nvtabular as nvt
import pyarrow as pa
import pytest

from tiercel.ops.frames import to_frame


@pytest.fixture(params=["pandas", "arrow"])
def frame(request):
    """Makes a frame of ordinary columns, or of `pd.ArrowDtype` ones."""
    return lambda **columns: (to_frame if request.param == "arrow" else pa.Table.to_pandas)(pa.table(columns))


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """Fits a stock `nvt.Workflow`, over three partitions where there are rows enough."""
    monkeypatch.chdir(tmp_path)
    return lambda graph, data: nvt.Workflow(graph).fit(nvt.Dataset(dd.from_pandas(data, npartitions=3), cpu=True))


@pytest.fixture
def values():
    """A column as Python values."""
    return lambda series: pa.array(series.tolist(), from_pandas=False).to_pylist()
