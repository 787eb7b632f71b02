"""A stand-in for `torch.cuda.CUDAGraph`, with its rules: a capture changes nothing, a replay runs the same operators
and kernels on the same memory, and Python's values stay as they were in the capture."""

import os
import signal
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from triton.runtime.interpreter import GridExecutor

aten = torch.ops.aten
# They make the host wait for the GPU, or copy from the host.
NOT_CAPTURED = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.equal, aten.lift_fresh)
launch = GridExecutor.__call__


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def as_now(tree):
    """The same memory, in shapes that no later operator changes."""
    return tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


def run_into(outputs, operator, arguments, keys):
    for output, values in zip(outputs, tensors_in(operator(*arguments, **keys)), strict=True):
        output.copy_(values)


class RecordedGraph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self._calls, self._overwritten = [], []

    @contextmanager
    def capture(self, **options):
        if os.environ.get("SIMULATED_FAULT") == "crash":
            signal.raise_signal(signal.SIGKILL)
        try:
            with self, patch.object(GridExecutor, "__call__", lambda *a, **k: self._launch(*a, **k)):
                yield
        finally:
            for tensor, values in reversed(self._overwritten):
                tensor.copy_(values)
            self._overwritten = []

    def replay(self):
        RecordedGraph.replays += 1
        with torch.no_grad():
            for call in self._calls:
                call()

    def _will_write(self, tree):
        self._overwritten += [(tensor, tensor.clone()) for tensor in tensors_in(as_now(tree))]

    def _launch(self, kernel, *arguments, **keys):
        with _disable_current_modes():
            self._will_write([tensor for tensor in tensors_in(arguments) if 0 not in tensor.stride()])
            self._calls.append(partial(launch, kernel, *as_now(arguments), **keys))
            self._calls[-1]()

    def __torch_dispatch__(self, operator, types, arguments=(), keys=None):
        keys = keys or {}
        is_masked = "index" in operator.name() and any(t.dtype == torch.bool for t in tensors_in(arguments[1:2]))
        if operator.overloadpacket in NOT_CAPTURED or is_masked:
            raise RuntimeError(f"{operator} is not permitted when a stream is capturing")
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return operator(*arguments, **keys)
        parameters, before = operator._schema.arguments, as_now((arguments, keys))
        given = dict(zip((each.name for each in parameters), arguments, strict=False)) | keys
        written = [given.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write]
        self._will_write(written)
        result = operator(*arguments, **keys)
        if written:
            self._calls.append(partial(operator, *before[0], **before[1]))
        elif operator is not aten._unsafe_view.default:
            self._calls.append(partial(run_into, tensors_in(as_now(result)), operator, *before))
        return result
