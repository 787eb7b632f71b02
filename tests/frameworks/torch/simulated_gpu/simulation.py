"""Makes Tiercel take its GPU code path on a CPU.

Streams do nothing, Triton's interpreter runs the kernels, and a graph is recorded and replayed. This shows faults of
logic. It cannot show races between streams, NCCL, or speed.
"""

from contextlib import nullcontext
from types import SimpleNamespace

TORCH = "tiercel.frameworks.torch"
MODULES = ["tiercel.hardware", *(f"{TORCH}.{name}" for name in ("devices", "framework", "loader", "gpu.search"))]
WITH_TRITON = [f"{TORCH}.gpu.kernels", f"{TORCH}.gpu.replay"]


class Stream:
    device = "cpu"

    def __init__(self, device=None):
        pass

    def wait_stream(self, other=None):
        pass

    wait_event = record_event = wait_stream


class TorchWithFakeCuda:
    """Stands for `torch` in one module."""

    def __init__(self, **more):
        self.cuda = SimpleNamespace(
            Stream=Stream,
            current_stream=Stream,
            stream=nullcontext,
            device=nullcontext,
            mem_get_info=lambda: [1 << 35],
            memory_reserved=int,
            memory_allocated=int,
            **more,
        )

    def __getattr__(self, name):
        return getattr(__import__("torch"), name)

    def empty(self, *arguments, pin_memory=False, **keys):
        return __import__("torch").empty(*arguments, **keys)


def simulate(module, change):
    """`change` is `setattr`, or a monkeypatch's."""
    name = module.__name__.removeprefix(f"{TORCH}.")
    if name == "tiercel.hardware":
        change(module, "visible_gpus", lambda: [module.Gpu("0", "Simulated GPU", "GPU-0", (9, 0))])
    if name in ("devices", "framework", "gpu.search"):
        change(module, "GPU", "cpu")
    if name == "framework":
        # The losses then keep to shapes that a graph can hold.
        change(module.torch.Tensor, "is_cpu", property(lambda _: False))
        change(module.torch.Tensor, "record_stream", lambda tensor, stream: None)
    if name in ("framework", "loader"):
        change(module, "torch", TorchWithFakeCuda())
    if name == "loader":
        change(module, "_assemble_on", module._assemble_on_gpu)
        change(module, "_copy_stream", Stream)
    if name == "gpu.kernels":  # The interpreter's time goes by the number of programs.
        change(module, "_NUMBERS_PER_PROGRAM", 1 << 15)
        change(module, "_COUNTERS_PER_PROGRAM", 1 << 12)
    if name == "gpu.replay":
        from recorded_graph import RecordedGraph

        change(module, "torch", TorchWithFakeCuda(CUDAGraph=RecordedGraph, graph=RecordedGraph.capture))
