"""NVTabular's own Categorify, with its GPU kernels, kept away from the inputs that it gets wrong."""

from typing import Any

import dask.dataframe as dd
import numpy as np
import nvtabular as nvt
import pyarrow as pa
import pyarrow.parquet as pq
from merlin.core import dispatch
from merlin.dag import ColumnSelector
from merlin.schema import ColumnSchema, Schema

from tiercel.encoding.list_columns import whole
from tiercel.encoding.vocabulary import NULL, Vocabulary


class CardCategorify(nvt.ops.Categorify):
    """One vocabulary, called `name`, for all the columns that it is given. They hold text, or lists of text.

    The stock operator puts a column's name in file names and beside its own columns `labels` and `order`. It fails
    where a partition has no id, and takes a null in a list for an unknown id. So it is shown one flat column, under a
    name made from `number`, which must differ for each vocabulary of a workflow.
    """

    def __init__(self, name: str, number: int, freq_threshold: int, out_path: str) -> None:
        super().__init__(freq_threshold, out_path=out_path, dtype=np.int32)
        self.vocabulary_name, self.column = name, f"ids{number}"

    def fit(self, col_selector: ColumnSelector, ddf: dd.DataFrame) -> Any:
        """Count the ids of all the columns together."""
        self.storage_name = dict.fromkeys(col_selector.names, self.column)
        meta = self._known_ids(ddf._meta, col_selector.names)
        ids = ddf.map_partitions(self._known_ids, col_selector.names, meta=meta)
        return super().fit(ColumnSelector([self.column]), ids)

    def transform(self, col_selector: ColumnSelector, df: Any) -> Any:
        """Each id as its int32 code. Lists keep their lengths."""
        df = df.reset_index(drop=True)  # the stock operator takes the index for positions
        for name in col_selector.names:
            ids = _flat(df[name])
            if ids.notna().any():
                codes = super().transform(ColumnSelector([self.column]), ids.to_frame(self.column))[self.column]
            else:
                codes = ids.isna().astype(np.int32) * np.int32(NULL)
            is_list = dispatch.is_list_dtype(df[name])
            df[name] = dispatch.encode_list_column(df[name], codes.values, np.int32) if is_list else codes
        return df

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        """The fitted one, by its name, as Tiercel's Categorify has them."""
        ids = whole(pq.read_table(self.categories[self.column])[self.column])
        return {self.vocabulary_name: Vocabulary(ids.cast(pa.string()).drop_null())}

    def _known_ids(self, frame: Any, names: list[str]) -> Any:
        columns = [_flat(frame[name]).dropna().astype(str).to_frame(self.column) for name in names]
        return dispatch.concat(columns, ignore_index=True)

    def _compute_properties(self, col_schema: ColumnSchema, input_schema: Schema) -> ColumnSchema:
        column = super()._compute_properties(col_schema, input_schema)
        return column.with_properties({"domain": {**column.properties["domain"], "name": self.vocabulary_name}})


def _flat(column: Any) -> Any:
    return dispatch.flatten_list_column_values(column) if dispatch.is_list_dtype(column) else column
