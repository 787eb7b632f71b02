"""Typed tables under flat names: a nested field is `outer.inner`, in a struct or in a list of structs."""

from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa

from tiercel.encoding.list_columns import whole
from tiercel.formats.raw import RawBatch
from tiercel.values.arrow import as_mask, is_list, list_lengths, lists_of


def flat_names(fields: Iterable[pa.Field], prefix: str = "") -> dict[str, str]:
    """Each name, and the column to read for it: itself, or the list of structs that it is a field of."""
    found: dict[str, str] = {}
    for child in fields:
        name = prefix + child.name
        if pa.types.is_struct(child.type):
            found |= flat_names(child.type, f"{name}.")
            continue
        found[name] = name
        if _holds_structs(child.type):
            for inner in flat_names(child.type.value_type, f"{name}."):
                found.setdefault(inner, name)
    return found


def flattened(table: pa.Table) -> dict[str, pa.Array]:
    """Every column that `flat_names` names."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    columns = {name: whole(column) for name, column in zip(table.column_names, table.columns, strict=True)}
    for name, lists in list(columns.items()):
        if _holds_structs(lists.type):
            for inner, elements in flattened(pa.table({name: lists.flatten()})).items():
                columns.setdefault(inner, in_lists_like(lists, elements))
    return columns


def flat_batches(tables: Iterable[pa.Table], wanted: Collection[str]) -> Iterator[RawBatch]:
    """The `wanted` columns of a file's consecutive tables."""
    row = 1
    for table in filter(len, tables):
        columns = flattened(table.select(outer_names(table.column_names, wanted)))
        yield RawBatch({name: columns[name] for name in wanted}, range(row, row + len(table)))
        row += len(table)


def outer_names(stored: Iterable[str], wanted: Collection[str]) -> list[str]:
    """Those of the `stored` columns that hold the `wanted` ones."""
    return [name for name in stored if any(own == name or own.startswith(f"{name}.") for own in wanted)]


def in_lists_like(lists: pa.Array, elements: pa.Array) -> pa.Array:
    """`elements` in place of those of `lists`."""
    return lists_of(list_lengths(lists), elements, as_mask(lists.is_null()))


def _holds_structs(kind: pa.DataType) -> bool:
    return is_list(kind) and pa.types.is_struct(kind.value_type)
