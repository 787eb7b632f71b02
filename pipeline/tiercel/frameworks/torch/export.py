"""ONNX files that ONNX Runtime runs with no PyTorch, no pickle and none of the model's own code."""

import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from merlin.schema import Schema

from tiercel.bundle.network import ONNX_FILE, Network, identifiers, write_names
from tiercel.errors import InputError, explain
from tiercel.frameworks.torch.mapped_table import MappedTable
from tiercel.loader.arrays import Batch
from tiercel.models.columns import sample_rows

Tensors = dict[str, torch.Tensor]
_TRACED_ROWS, _CHECKED_ROWS = 7, 48
# The oldest that PyTorch's exporter writes. The ONNX Runtime in NVIDIA's image, 1.15, opens nothing past 19 and 9.
_OPSET, _IR_VERSION = 18, 8


class _Positional(torch.nn.Module):
    """The exporter wants a module that owns the weights, and takes and gives tensors in order."""

    def __init__(self, model: torch.nn.Module, function: Callable[[Tensors], Tensors], names: list[str]) -> None:
        super().__init__()
        self.model, self._function, self._names = model, function, names

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self._function(dict(zip(self._names, tensors, strict=True))).values())


def export_model(
    folder: Path,
    model: torch.nn.Module,
    function: Callable[[Tensors], Tensors],
    inputs: Schema,
    outputs: Sequence[str],
    name: str,
    table: MappedTable | None = None,
) -> None:
    """`function` runs `model`, which is on the CPU, on any number of rows of these columns."""
    export_function(folder, model, function, partial(sample_rows, inputs), outputs, name, table=table)


def export_function(
    folder: Path,
    model: torch.nn.Module,
    function: Callable[[Tensors], Tensors],
    sample: Callable[[int], Batch],
    outputs: Sequence[str],
    name: str,
    free_axes: int = 1,
    table: MappedTable | None = None,
) -> None:
    """`sample` gives input of so many rows, whose first `free_axes` sizes may vary. A second one checks the file."""
    traced = sample(_TRACED_ROWS)
    arguments = identifiers(traced)
    results = identifiers(outputs, taken=arguments.values())
    module = _Positional(model, function, list(traced)).eval()
    folder.mkdir(parents=True)
    for library in ("torch.onnx", "torch.export", "torch._export", "torch.fx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), torch.no_grad(), table.standing_in() if table else nullcontext():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                module,
                tuple(map(torch.from_numpy, traced.values())),
                opset_version=_OPSET,
                dynamic_shapes=(tuple(dict.fromkeys(range(free_axes), torch.export.Dim.DYNAMIC) for _ in arguments),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise explain(error) or _unexportable(name, str(error.__cause__ or error)) from None
    _make_portable(program.model, [*arguments.values(), *results.values()])
    program.save(folder / ONNX_FILE, external_data=True)
    if table:
        table.put_into(folder)
    write_names(folder, arguments, results)

    rows = sample(_CHECKED_ROWS)
    with torch.no_grad():
        expected = function({column: torch.from_numpy(values) for column, values in rows.items()})
    for output, found in Network(folder)(rows).items():
        if not np.allclose(found, expected[output], rtol=1e-3, atol=1e-4 * float(expected[output].abs().max())):
            raise _unexportable(name, f"the exported `{output}` differs from the module's")


def _make_portable(model: Any, names: list[str]) -> None:
    """Give the inputs and outputs these names and all else names that no column has, and drop the source's paths."""
    graph, model.ir_version = model.graph, _IR_VERSION
    nodes, ends = list(graph.all_nodes()), [*graph.inputs, *graph.outputs]
    values = dict.fromkeys([*ends, *graph.initializers.values(), *(value for node in nodes for value in node.outputs)])
    for part in (model, graph, *graph.subgraphs(), *nodes, *values):
        part.metadata_props.clear()
    for number, value in enumerate(values):
        value.name = value.name and f"value/{number}"  # An output that a node leaves out has no name.
    for value, name in zip(ends, names, strict=True):
        value.name = name


def _unexportable(name: str, reason: str) -> InputError:
    return InputError(
        f"{name} cannot be saved as ONNX: {reason.strip().splitlines()[0][:300]}. It has to take any number of rows, "
        "and must not branch on their values."
    )
