"""Exporting a model whose table is too large to copy. ONNX Runtime then maps the table from a file of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch

from tiercel.bundle.network import ONNX_FILE
from tiercel.frameworks.torch.layers.embeddings import EmbeddingTable
from tiercel.store.mapped import Rows, blocks

TABLE_FILE = "table.onnx.data"
_STAND_IN_ROWS = 1_031  # No other weight has so many.


class MappedTable:
    """`rows` are the values of `table`."""

    def __init__(self, table: EmbeddingTable, rows: Rows) -> None:
        self._table, self._rows = table, rows

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """The table is a small one while the graph is traced."""
        table, own, read = self._table, self._table.rows, self._table.read
        table.rows, table.read = torch.nn.Parameter(torch.randn(_STAND_IN_ROWS, table.dim), requires_grad=False), None
        try:
            yield
        finally:
            table.rows, table.read = own, read

    def put_into(self, folder: Path) -> None:
        """Write the rows, and make the saved graph take those for the stand-in."""
        with (folder / TABLE_FILE).open("wb") as file:
            for _, values in blocks(self._rows):
                file.write(values.data)
            place = {"location": TABLE_FILE, "offset": "0", "length": str(file.tell())}
        model = onnx.load(folder / ONNX_FILE, load_external_data=False)
        (table,) = (own for own in model.graph.initializer if list(own.dims) == [_STAND_IN_ROWS, self._table.dim])
        table.dims[0], table.data_location = self._rows.shape[0], onnx.TensorProto.EXTERNAL
        for field in ("raw_data", "external_data"):
            table.ClearField(field)
        for key, value in place.items():
            table.external_data.add(key=key, value=value)
        for described in [own for own in model.graph.value_info if own.name == table.name]:
            model.graph.value_info.remove(described)
        (folder / ONNX_FILE).write_bytes(model.SerializeToString())
