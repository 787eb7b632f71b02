"""The step as one CUDA graph. At usual sizes a step is bound by launching its hundred kernels, not by their work."""

import gc
from collections.abc import Sequence

import torch

from tiercel.frameworks.interface import Position
from tiercel.frameworks.torch.gpu.kernels import SparseAdagrad, gather_rows, gpu_words
from tiercel.frameworks.torch.learner import Tensors, TorchLearner
from tiercel.frameworks.torch.step import EagerStep, LookUps, random_index
from tiercel.models.optimizers import Optimizer
from tiercel.trials import give_up, one_line

# Kernels are compiled, and libraries make their workspaces, in the first steps. A graph can hold neither.
STEPS_BEFORE_CAPTURE = 2


class ReplayedStep(EagerStep):
    """For one worker, Adagrad, and a model whose tensors' shapes follow from the batch's alone.

    Once `fallbacks` has `cuda_graph`, which a failed capture adds, it launches the same kernels one by one.
    """

    def __init__(self, learner: TorchLearner, optimizer: Optimizer, fallbacks: dict[str, str]) -> None:
        super().__init__(learner, optimizer, None)
        assert learner.table is not None
        learner.table.gather = gather_rows
        self._fallbacks = fallbacks
        self._update_rows = SparseAdagrad(learner.table.rows, self._slots[0][0], optimizer.learning_rate)
        self._number = torch.zeros([], dtype=torch.int64, device=learner.device)
        self._stream = torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: Tensors = {}  # The graph reads its batch from these.
        self._names_by_type: dict[torch.dtype, list[str]] = {}
        self._whole_steps = 0

    def __call__(self, batch: Tensors, position: Position, flags: Sequence[bool]) -> None:
        self._flags = list(flags)
        self._number.fill_(random_index(position))
        is_whole = position.rows == self._optimizer.batch_size
        self._whole_steps += is_whole
        if is_whole and self._whole_steps == STEPS_BEFORE_CAPTURE + 1 and "cuda_graph" not in self._fallbacks:
            self._capture(batch, position)
        if not is_whole or self._graph is None:
            self._run_aside(batch, position)
            return
        for names in self._names_by_type.values():
            torch._foreach_copy_([self._inputs[name] for name in names], [batch[name] for name in names])
        self._graph.replay()

    def _run_aside(self, batch: Tensors, position: Position) -> None:
        """On the stream that the graph is captured on, since cuBLAS keeps a workspace for each stream."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._run(batch, position, gpu_words(self._number))
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, batch: Tensors, position: Position) -> None:
        """A capture runs nothing, so one that fails leaves the weights as they were."""
        for name, values in batch.items():
            self._inputs[name] = values.clone()
            self._names_by_type.setdefault(values.dtype, []).append(name)
        # Freeing an earlier model's graph during a capture would abort it.
        was_collecting = gc.isenabled()
        gc.collect()
        gc.disable()
        try:
            graph = torch.cuda.CUDAGraph()
            # The loader's thread goes on copying to the GPU meanwhile. A failed capture does not restore the stream.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                self._run(self._inputs, position, gpu_words(self._number))
            self._graph = graph
        except RuntimeError as error:
            self._learner.forget_forward_pass()
            cause = one_line(error.__context__ or error)  # Ending a broken capture raises an error of its own.
            give_up(self._fallbacks, "cuda_graph", f"Capturing {self._learner.name} failed: {cause}")
        finally:
            if was_collecting:
                gc.enable()

    def _apply_sparse(self, sparse: dict[int, LookUps], count: int) -> None:
        for look_ups in sparse.values():
            self._update_rows(look_ups)
