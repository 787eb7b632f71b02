"""Which rows each rank takes at each step of an epoch. Arithmetic only, so all ranks agree without talking."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class Span:
    """The rows `start` to `stop` of a block."""

    block: int
    start: int
    stop: int


@dataclass(frozen=True)
class Window:
    """One rank's rows for a run of steps. They are read together and shuffled in memory."""

    first_step: int
    spans: list[Span]
    batch_sizes: list[int]


class Schedule:
    """Blocks are put in a seeded order and cut into windows of whole global batches; ranks split each window."""

    def __init__(
        self, block_rows: Sequence[int], batch_size: int, window_rows: int, ranks: int = 1, drop_last: bool = False
    ) -> None:
        if batch_size < ranks:
            raise ValueError(f"expected a global batch of at least one row for each of {ranks} ranks, got {batch_size}")
        self._block_rows = np.asarray(block_rows, np.int64)
        self._batch_size, self._ranks = batch_size, ranks
        self.steps_per_window = max(1, window_rows // batch_size)
        whole, rest = divmod(int(self._block_rows.sum()), batch_size)
        self._unused = rest if drop_last else 0
        rest -= self._unused
        self.rows = whole * batch_size + rest
        # A remainder too small to give every rank a row joins the batch before it.
        self.steps = whole + (rest >= ranks or (rest > 0 and whole == 0))

    def global_rows(self, step: int) -> int:
        """How many rows all ranks together take at this step."""
        return self._batch_size if step < self.steps - 1 else self.rows - step * self._batch_size

    def first_row(self, step: int, rank: int) -> int:
        """Where a rank's rows start in the step's global batch."""
        return self.global_rows(step) * rank // self._ranks

    def windows(self, rank: int, rng: np.random.Generator | None) -> list[Window]:
        """A rank's epoch. Every rank passes a generator in the same state, or None to keep the files' order."""
        blocks = np.arange(len(self._block_rows)) if rng is None else rng.permutation(len(self._block_rows))
        spans = [Span(int(block), 0, int(self._block_rows[block])) for block in blocks]
        if rng is not None and self._unused:
            # Start anywhere, so that the rows left over differ by epoch even in a single block.
            head, tail = _cut(spans, [int(rng.integers(self.rows + 1)), self.rows + self._unused])
            spans = tail + head
        bounds = [*range(0, self.steps, self.steps_per_window), self.steps]
        ends = [self.rows if step == self.steps else step * self._batch_size for step in bounds[1:]]
        return [
            self._share(range(*steps), window, rank)
            for steps, window in zip(pairwise(bounds), _cut(spans, ends), strict=True)
        ]

    def _share(self, steps: range, spans: list[Span], rank: int) -> Window:
        starts, stops = ([self.first_row(step, r) for step in steps] for r in (rank, rank + 1))
        in_file_order = sorted(spans, key=lambda span: (span.block, span.start))
        _, mine = _cut(in_file_order, [sum(starts), sum(stops)])
        return Window(steps.start, mine, [stop - start for start, stop in zip(starts, stops, strict=True)])


def _cut(spans: list[Span], ends: list[int]) -> list[list[Span]]:
    """Consecutive pieces of the spans, ending at the given row counts."""
    pieces = []
    remaining = spans[::-1]
    for begin, end in pairwise([0, *ends]):
        piece, wanted = [], end - begin
        while wanted:
            span = remaining.pop()
            stop = min(span.stop, span.start + wanted)
            if stop > span.start:
                piece.append(Span(span.block, span.start, stop))
            if stop < span.stop:
                remaining.append(Span(span.block, stop, span.stop))
            wanted -= stop - span.start
        pieces.append(piece)
    return pieces
