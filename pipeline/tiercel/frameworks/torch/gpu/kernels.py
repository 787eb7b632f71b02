"""Triton kernels for what PyTorch's own operations would do in many passes or with shapes that vary."""

import torch
import triton
import triton.language as tl

from tiercel.frameworks.torch.randomness import Words
from tiercel.models.optimizers import EPSILON

_NUMBERS_PER_PROGRAM = 2048
_COUNTERS_PER_PROGRAM = 128


def gather_rows(table: torch.Tensor, ids: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """[*ids.shape, dim] in `dtype`, without a float32 copy on the way."""
    rows = table.new_empty([*ids.shape, table.shape[1]], dtype=dtype)
    grid, sizes = _tiling(ids, table)
    _gather[grid](table, ids.contiguous(), rows, ids.numel(), **sizes)
    return rows


class SparseAdagrad:
    """Adagrad on the rows of a table that a step used, in fixed shapes, so that a CUDA graph can hold it.

    Of the uses of an id, one is elected to own it. All add their gradients to the owner's row of a scratch array, and
    the owner then updates the table and zeroes that row.
    """

    def __init__(self, table: torch.Tensor, accumulators: torch.Tensor, learning_rate: float) -> None:
        self._table, self._accumulators, self._rate = table, accumulators, learning_rate
        self._owners = table.new_zeros(len(table), dtype=torch.int32)
        self._scratches: list[torch.Tensor] = []  # A graph goes on using the one that it was captured with.

    def __call__(self, look_ups: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        """Each look-up is ids [rows, columns] and their gradients [rows, columns, dim]."""
        uses = sum(ids.numel() for ids, _ in look_ups)
        if not self._scratches or len(self._scratches[-1]) < uses:
            self._scratches.append(self._table.new_zeros(uses, self._table.shape[1]))
        sums, every_id = self._scratches[-1], torch.cat([ids.flatten() for ids, _ in look_ups])
        grid, sizes = _tiling(every_id, self._table)
        _elect[(triton.cdiv(uses, _NUMBERS_PER_PROGRAM),)](every_id, self._owners, uses, BLOCK=_NUMBERS_PER_PROGRAM)
        for ids, gradients in look_ups:
            _add_to_owners[_tiling(ids, self._table)[0]](
                ids.contiguous(), gradients, self._owners, sums, ids.numel(), ids.shape[1], *gradients.stride(), **sizes
            )
        _update[grid](every_id, self._owners, sums, self._table, self._accumulators, uses, self._rate, EPSILON, **sizes)


def gpu_words(step: torch.Tensor) -> Words:
    """As `host_words`, for a step whose number is read from the GPU when the kernel runs."""

    def words(seed: int, first: int, count: int) -> torch.Tensor:
        blocks = triton.cdiv(first % 4 + count, 4)
        drawn = step.new_empty(4 * blocks, dtype=torch.int32)
        grid = (max(triton.cdiv(blocks, _COUNTERS_PER_PROGRAM), 1),)
        _draw[grid](drawn, step, seed, first // 4, blocks, BLOCK=_COUNTERS_PER_PROGRAM)
        return drawn[first % 4 :][:count]

    return words


def _tiling(ids: torch.Tensor, table: torch.Tensor) -> tuple[tuple[int], dict[str, int]]:
    width = triton.next_power_of_2(table.shape[1])
    rows = max(1, _NUMBERS_PER_PROGRAM // width)
    return (max(triton.cdiv(ids.numel(), rows), 1),), {"DIM": table.shape[1], "WIDTH": width, "ROWS": rows}


@triton.jit
def _tile(ids, count, DIM: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    """This program's uses [ROWS], their ids [ROWS], its columns [1, WIDTH], and which cells of the tile are real."""
    uses = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = tl.arange(0, WIDTH)[None, :]
    own_ids = tl.load(ids + uses, uses < count, other=0).to(tl.int64)
    return uses, own_ids, columns, (uses < count)[:, None] & (columns < DIM)


@triton.jit(do_not_specialize=["count"])
def _gather(table, ids, rows, count, DIM: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    uses, own_ids, columns, real = _tile(ids, count, DIM, WIDTH, ROWS)
    tl.store(rows + uses[:, None] * DIM + columns, tl.load(table + own_ids[:, None] * DIM + columns, real), real)


@triton.jit(do_not_specialize=["count"])
def _elect(ids, owners, count, BLOCK: tl.constexpr):
    """Uses of one id race to write, and whichever wins will do."""
    uses = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(owners + tl.load(ids + uses, uses < count, other=0), uses, uses < count)


@triton.jit(do_not_specialize=["count", "per_row"])
def _add_to_owners(
    ids,
    gradients,
    owners,
    sums,
    count,
    per_row,
    row_stride,
    use_stride,
    column_stride,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    uses, own_ids, columns, real = _tile(ids, count, DIM, WIDTH, ROWS)
    starts = uses // per_row * row_stride + uses % per_row * use_stride
    values = tl.load(gradients + starts[:, None] + columns * column_stride, real, other=0.0).to(tl.float32)
    # Padding has a gradient of zero, and is common enough that its additions would queue up at one address.
    matters = tl.sum(tl.abs(values), 1) != 0
    places = tl.load(owners + own_ids).to(tl.int64)[:, None] * DIM + columns
    tl.atomic_add(sums + places, values, real & matters[:, None], sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def _update(
    ids,
    owners,
    sums,
    table,
    accumulators,
    count,
    rate,
    epsilon,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    uses, own_ids, columns, real = _tile(ids, count, DIM, WIDTH, ROWS)
    owned = real & (tl.load(owners + own_ids) == uses)[:, None]
    scratch, places = sums + uses[:, None] * DIM + columns, own_ids[:, None] * DIM + columns
    gradient = tl.load(scratch, owned, other=0.0)
    squares = tl.load(accumulators + places, owned, other=1.0) + gradient * gradient
    weights = tl.load(table + places, owned, other=0.0) - rate * gradient / (tl.sqrt(squares) + epsilon)
    tl.store(accumulators + places, squares, owned)
    tl.store(table + places, weights, owned)
    tl.store(scratch, tl.zeros_like(gradient), owned)


@triton.jit(do_not_specialize=["seed", "first", "count"])
def _draw(words, step, seed, first, count, BLOCK: tl.constexpr):
    """Triton's Philox takes its key as one 64-bit number, with the first word in the lower half."""
    blocks = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    zeros = tl.zeros([BLOCK], tl.int64)
    seeds, steps = zeros + seed, zeros + tl.load(step)
    a, b, c, d = tl.philox(
        0x02461E293EC8F720,
        seeds.to(tl.uint32),
        (seeds >> 32).to(tl.uint32),
        steps.to(tl.uint32),
        (steps >> 32).to(tl.uint32),
    )
    key = (b.to(tl.uint64) << 32) | a.to(tl.uint64)
    a, b, c, d = tl.philox(key, (blocks + first).to(tl.uint32), zeros.to(tl.uint32), c, d)
    tl.store(words + 4 * blocks, a.to(tl.int32, bitcast=True), blocks < count)
    tl.store(words + 4 * blocks + 1, b.to(tl.int32, bitcast=True), blocks < count)
    tl.store(words + 4 * blocks + 2, c.to(tl.int32, bitcast=True), blocks < count)
    tl.store(words + 4 * blocks + 3, d.to(tl.int32, bitcast=True), blocks < count)
