"""The workflow that preprocessing saves, which takes rows as the job's files spell them."""

from collections.abc import Mapping
from dataclasses import dataclass

import dask
import nvtabular as nvt
import pandas as pd
import pyarrow as pa
from merlin.dag import Node

from tiercel.encoding.list_columns import as_lists, lengths_of
from tiercel.encoding.numeric import as_floats, is_present
from tiercel.errors import InputError
from tiercel.formats.tables.event_columns import label_values
from tiercel.job.schema import Label, Scalar, Text
from tiercel.ops.frames import ids_to_arrow, with_columns
from tiercel.values.columns import Column, Kind
from tiercel.values.parsing import PLAIN_TYPES, convert

# With pandas 2 or later, Dask would turn each column of lists into text.
_KEEP_LISTS = {"dataframe.convert-string": False}


@dataclass(frozen=True)
class RawColumn:
    """Where one input of the graph is found in a raw row, and how it is read."""

    name: str | None  # None for what preprocessing builds from the time or from earlier events
    kind: Kind
    separator: str | None = None
    is_label: bool = False
    at_least: float | None = None
    one_of: list[Scalar] | None = None
    text: Text | None = None


class RawRowsWorkflow(nvt.Workflow):
    """Finds columns under their raw names, parses text and makes labels before the graph runs.

    Rows must already be joined with the user and item tables. Without derived features they count as first events.
    """

    def __init__(self, output_node: Node, columns: Mapping[str, RawColumn]) -> None:
        super().__init__(output_node)
        self.columns = dict(columns)

    def fit(self, dataset: nvt.Dataset) -> nvt.Workflow:
        """Fit again, on raw rows."""
        with dask.config.set(_KEEP_LISTS):
            return super().fit(self._dataset_of_inputs(dataset))

    def _transform_df(self, df: pd.DataFrame) -> pd.DataFrame:
        return super()._transform_df(_inputs(df, self._wanted()))

    def _transform_impl(self, dataset: nvt.Dataset, capture_dtypes: bool = False) -> nvt.Dataset:
        with dask.config.set(_KEEP_LISTS):
            return super()._transform_impl(self._dataset_of_inputs(dataset), capture_dtypes)

    def _wanted(self) -> dict[str, RawColumn]:
        return {name: self.columns[name] for name in self.input_schema.column_names}  # `remove_inputs` narrows it

    def _dataset_of_inputs(self, dataset: nvt.Dataset) -> nvt.Dataset:
        raw, wanted = dataset.to_ddf(), self._wanted()
        inputs = raw.map_partitions(_inputs, wanted, meta=_inputs(raw._meta, wanted), enforce_metadata=False)
        return nvt.Dataset(inputs, schema=self.input_schema, cpu=dataset.cpu, base_dataset=dataset.base_dataset)


def _inputs(raw: pd.DataFrame, columns: Mapping[str, RawColumn]) -> pd.DataFrame:
    """A column that is there under the graph's own name is used before the raw one."""
    found, made = {}, {}
    for name, column in columns.items():
        source = name if name in raw.columns else column.name
        if source is None:
            made[name] = pa.array(
                [None if column.kind in ("id", "number") else []] * len(raw), PLAIN_TYPES[column.kind]
            )
            continue
        if source not in raw.columns:
            raise InputError(f"The rows have no column {source!r}. Join it from its table, or add it as nulls.")
        found[name] = raw[source]
        wanted = Column(source, column.kind, column.separator, text=column.text)
        values = convert(ids_to_arrow(raw[source]), wanted, "The rows given to the workflow")
        if not column.is_label:
            made[name] = in_plain_form(values, column.kind)
        elif source == column.name:
            made[name] = label_values(Label(column=source, at_least=column.at_least, one_of=column.one_of), values)
    return with_columns(type(raw)(found, index=raw.index), made)


def in_plain_form(values: pa.Array, kind: Kind) -> pa.Array:
    """Parsed values in the form that stock operators need: ids as text, no null list, null for a missing number."""
    if kind == "id_list":
        return as_lists(in_plain_form(values.flatten(), "id"), lengths_of(values))
    if kind == "number":
        numbers = as_floats(values)
        return pa.array(numbers, mask=~is_present(numbers))
    return (values.dictionary_decode() if pa.types.is_dictionary(values.type) else values).cast(PLAIN_TYPES[kind])
