"""Ids to codes."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import nvtabular as nvt
import pandas as pd
import pyarrow as pa
from dask.system import CPU_COUNT
from merlin.dag import ColumnSelector, Operator
from merlin.schema import ColumnSchema, Schema

from tiercel.encoding.counting import Counts
from tiercel.encoding.list_columns import elements_of, is_list
from tiercel.encoding.unicode import composed
from tiercel.encoding.vocabulary import UNKNOWN, Vocabulary
from tiercel.ops.fitting import Summarising
from tiercel.ops.frames import ids_to_arrow, shaped_like, with_columns
from tiercel.values.parsing import id_text

Setting = int | Mapping[str, int | None] | None
_LISTS = "\0lists"  # no column's name


@dataclass(frozen=True)
class _ListColumns:
    """Pandas cannot tell that a column of nulls alone holds lists, so the fit remembers which do."""

    names: frozenset[str]

    @classmethod
    def merge(cls, parts: Sequence["_ListColumns"]) -> "_ListColumns":
        return cls(frozenset().union(*(part.names for part in parts)))


class Categorify(Summarising, nvt.ops.Categorify):
    """Codes are 0 padding, 1 null, 2 unknown (or `num_buckets` hashed codes), then ids by falling frequency.

    Columns grouped as `[["a", "b"]]` share a vocabulary named `a_b`. `shared={"b": "a"}` does the same under
    the name `a`, and columns in `uncounted` use a vocabulary without adding to it. A setting is one number, or a
    map from a vocabulary's or column's name. `max_size` includes the reserved codes. Vocabularies are saved
    inside the workflow, so `out_path`, `cat_cache` and `on_host` are accepted and have no effect.
    """

    categories: Mapping[str, str] = MappingProxyType({})  # the stock operator's files, of which there are none
    encode_type = "joint"

    def __init__(
        self,
        freq_threshold: Setting = 0,
        out_path: str | None = None,
        cat_cache: Any = "host",
        dtype: Any = None,
        on_host: bool = True,
        encode_type: str = "joint",
        name_sep: str = "_",
        *,
        num_buckets: Setting = None,
        max_size: Setting = 0,
        shared: Mapping[str, str] | None = None,
        uncounted: Collection[str] = (),
    ) -> None:
        if encode_type != "joint":
            raise ValueError(f"expected encode_type='joint', got {encode_type!r}; use nvtabular.ops.Categorify for it")
        # The stock constructor refuses a threshold beside a size, and sets up only files.
        self.freq_threshold, self.num_buckets, self.max_size = freq_threshold, num_buckets, max_size
        self.dtype, self.name_sep = dtype, name_sep
        self.shared, self.uncounted = dict(shared or {}), set(uncounted)
        self.vocabularies: dict[str, Vocabulary] = {}
        self._lists: frozenset[str] = frozenset()

    def compute_selector(
        self,
        input_schema: Schema,
        selector: ColumnSelector,
        parents_selector: ColumnSelector,
        *others: Any,
        **more: Any,
    ) -> ColumnSelector:
        """Keeps the groups of columns, each of which shares a vocabulary."""
        self._validate_matching_cols(input_schema, parents_selector, "computing input selector")
        for group in parents_selector.subgroups:
            self.shared.update(dict.fromkeys(group.names, self.name_sep.join(group.names)))
        return parents_selector

    def summarise(self, selector: ColumnSelector, frame: pd.DataFrame) -> dict[str, Any]:
        """The counts of ids by vocabulary, and which columns hold lists."""
        columns = {name: ids_to_arrow(frame[name]) for name in selector.names}
        found: dict[str, list[Counts]] = {}
        for name in selector.names:
            if name not in self.uncounted:
                found.setdefault(self._owner(name), []).append(Counts.of(_ids(columns[name])))
        counts = {owner: parts[0] if len(parts) == 1 else Counts.merge(parts) for owner, parts in found.items()}
        return {**counts, _LISTS: _ListColumns(frozenset(name for name in columns if is_list(columns[name])))}

    def fit_finalize(self, dask_stats: Mapping[str, Any]) -> None:
        """Make the vocabularies."""
        counts = dict(dask_stats)
        self._lists = counts.pop(_LISTS).names
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            vocabularies = pool.map(self._vocabulary, counts, counts.values())
            self.vocabularies = dict(zip(counts, vocabularies, strict=True))

    def transform(self, col_selector: ColumnSelector, df: pd.DataFrame) -> pd.DataFrame:
        """Each id as its code. Lists keep their lengths."""
        encoded = {}
        for name in col_selector.names:
            column = ids_to_arrow(df[name])
            if name in self._lists and column.null_count == len(column):
                column = pa.nulls(len(column), pa.list_(pa.string()))
            codes = self.vocabularies[self._owner(name)].encode(_ids(column))
            encoded[name] = shaped_like(column, codes.astype(self.output_dtype, copy=False))
        return with_columns(df, encoded)

    def clear(self) -> None:
        """Forget the fit."""
        self.vocabularies = {}

    def set_storage_path(self, new_path: str, copy: bool = False) -> None:
        """There are no files to move."""

    def get_embedding_sizes(self, columns: Sequence[str]) -> dict[str, tuple[int, int]]:
        """By column, how many codes there are and a dimension to suit them."""
        sizes = {name: self._size(self._owner(name)) for name in columns}
        return {name: (size, _dimension_for(size)) for name, size in sizes.items()}

    def _compute_properties(self, col_schema: ColumnSchema, input_schema: Schema) -> ColumnSchema:
        if input_schema.first.properties.get("padded"):
            raise ValueError(
                f"the padding of {col_schema.name} would become a category; put Categorify before ListSlice"
            )
        owner = self._owner(col_schema.name)
        column = Operator._compute_properties(self, col_schema, input_schema)  # the stock method reads its files
        return column.with_properties(domain_properties(owner, self._size(owner)))

    def _size(self, owner: str) -> int:
        return self.vocabularies[owner].size if owner in self.vocabularies else UNKNOWN + 1

    def _owner(self, name: str) -> str:
        return self.shared.get(name, name)

    def _setting(self, setting: Setting, owner: str) -> int:
        if not isinstance(setting, Mapping):
            return setting or 0
        names = [owner, *(name for name in self.shared if self.shared[name] == owner)]
        return next(filter(None, map(setting.get, names)), 0)

    def _vocabulary(self, owner: str, counts: Counts) -> Vocabulary:
        buckets = self._setting(self.num_buckets, owner) or 1
        max_size = self._setting(self.max_size, owner)
        if 0 < max_size < UNKNOWN + buckets:
            raise ValueError(f"expected a max_size of at least {UNKNOWN + buckets} for {owner}, got {max_size}")
        limit = max_size - UNKNOWN - buckets if max_size else None
        return Vocabulary(counts.commonest(self._setting(self.freq_threshold, owner), limit), buckets)


def domain_properties(name: str, size: int) -> dict[str, Any]:
    """What Merlin Models reads to size an embedding."""
    return {
        "domain": {"min": 0, "max": size - 1, "name": name},
        "embedding_sizes": {"cardinality": size, "dimension": _dimension_for(size)},
    }


def _dimension_for(size: int) -> int:
    """NVTabular's rule of thumb."""
    return min(max(16, round(1.6 * size**0.56)), 512)


def _ids(column: pa.Array) -> pa.Array:
    ids = elements_of(column)
    if pa.types.is_string(ids.type):
        return composed(ids)
    kind = ids.type.value_type if pa.types.is_dictionary(ids.type) else ids.type
    return ids if pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_null(kind) else id_text(ids)
