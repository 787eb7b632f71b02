"""Compiles the kernels for real GPUs, with the arguments that their wrappers pass. It needs no GPU and no driver."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from tiercel.frameworks.torch.gpu import kernels


def compile_instead(kernel, *arguments, grid, warmup, **constants):
    types = dict(zip(kernel.arg_names, map(mangle_type, arguments), strict=False))
    source = ASTSource(kernel, types | dict.fromkeys(constants, "constexpr"), constants)
    for capability in (80, 90):
        assert triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]
        print(kernel.__name__, f"sm_{capability}")


JITFunction.run = compile_instead
for width, dtype, id_type in ((10, torch.float32, torch.int32), (128, torch.bfloat16, torch.int64)):
    table, ids = torch.zeros(7, width), torch.zeros(3, 2, dtype=id_type)
    kernels.SparseAdagrad(table, table, 0.1)([(ids, kernels.gather_rows(table, ids, dtype))])
for seed in (1, 2**46):
    kernels.gpu_words(torch.tensor(0))(seed, 0, 5)
