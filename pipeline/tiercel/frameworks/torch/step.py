"""One step on a global batch, with embedding gradients kept sparse from the loss to the update."""

from collections.abc import Generator, Sequence
from functools import partial

import torch

from tiercel.frameworks.interface import Position, Report, Step, Weight
from tiercel.frameworks.torch.exchange import Announced, Exchange, LookUps, summed_by_id
from tiercel.frameworks.torch.learner import Tensors, TorchLearner, TorchWeight
from tiercel.frameworks.torch.loader import TorchLoader
from tiercel.frameworks.torch.randomness import RandomSource, Words, host_words
from tiercel.frameworks.traffic import table_groups
from tiercel.models.dropout import STEPS_PER_EPOCH_AT_MOST
from tiercel.models.optimizers import EPSILON, Optimizer


def random_index(position: Position) -> int:
    """What a step's random numbers are drawn from."""
    return position.epoch * STEPS_PER_EPOCH_AT_MOST + position.step


class EagerStep(Step):
    """Runs any model on any device. `exchange` is None for a single worker."""

    def __init__(self, learner: TorchLearner, optimizer: Optimizer, exchange: Exchange | None) -> None:
        self._learner, self._optimizer, self._exchange = learner, optimizer, exchange
        embeddings = {rows.position for rows in learner.embeddings}
        self._slots = [
            [torch.full_like(weight, start) for start in optimizer.slot_starts(n in embeddings)]
            for n, weight in enumerate(learner.trained)
        ]
        self.slots: list[Weight] = [TorchWeight("optimizer", slot) for own in self._slots for slot in own]
        if learner.shards:
            learner.shards.restart(optimizer)
            self.slots[0] = learner.shards.slot
        self._dense = [n for n in range(len(learner.trained)) if n not in learner.sparse]
        self._loss = torch.zeros([], dtype=torch.float64, device=learner.device)  # since the last report
        self._flags: Sequence[bool] | torch.Tensor = ()
        self._bytes = 0

    def batches(self, loader: TorchLoader, epoch: int, first_step: int) -> Generator[Tensors, None, None]:
        return loader._columns(epoch, first_step, self._learner.device)

    def __call__(self, batch: Tensors, position: Position, flags: Sequence[bool]) -> None:
        self._flags = flags
        # For a user's own random layers, such as `Dropout`. Python hashes integers alike in every process.
        seed = hash((self._learner.problem.seed, random_index(position), position.first_row))
        generators = torch.cuda.default_generators if self._learner.device.type == "cuda" else [torch.default_generator]
        generators[0].manual_seed(seed)
        self._run(batch, position, host_words(random_index(position), self._learner.device))

    def report(self) -> Report:
        report = Report(self._loss.item(), [bool(flag) for flag in self._flags], self._bytes)
        self._loss.zero_()
        return report

    def _run(self, batch: Tensors, position: Position, words: Words) -> None:
        random = RandomSource(self._learner.problem.seed, words, position.first_row)
        if self._exchange:
            self._run_together(self._exchange, batch, position, random)
            return
        loss, gradients, sparse = self._learner.gradients(batch, random, None)
        with torch.no_grad():
            self._loss += loss
            self._apply_sparse(sparse, position.number)
            self._apply_dense([gradients[n] for n in self._dense], position.number)

    def _run_together(self, exchange: Exchange, batch: Tensors, position: Position, random: RandomSource) -> None:
        """Ids travel during the backward pass, and dense gradients while the tables are updated."""
        announced: dict[tuple[int, ...], Announced] = {}  # by group of tables
        exchange.received = 0

        def announce(ids: list[torch.Tensor]) -> None:
            announced[(0,)] = exchange.announce(ids)

        join = partial(exchange.concat, position=position)
        shards = self._learner.shards
        loss, gradients, sparse = self._learner.gradients(batch, random, join, None if shards else announce)
        if shards:
            shards.update([rows for _, rows in sparse.pop(0)])
        with torch.no_grad():
            flags = torch.tensor(self._flags, dtype=loss.dtype, device=loss.device)
            sums = exchange.add([loss, flags, *(gradients[n] for n in self._dense)])
            for group in table_groups({n: self._learner.trained[n].shape for n in sparse}):
                look_ups = [(ids + span.start, rows) for n, span in group.items() for ids, rows in sparse[n]]
                own = announced.get(tuple(group)) or exchange.announce([ids for ids, _ in look_ups])
                for ids, rows in exchange.summed_rows(own, look_ups):
                    for n, span in group.items():
                        its = (ids >= span.start) & (ids < span.stop) if len(group) > 1 else slice(None)
                        self._apply_rows(n, ids[its] - span.start, rows[its], position.number)
            loss, self._flags, *dense = sums()
            self._loss += loss
            self._apply_dense(dense, position.number)
        self._bytes = max(self._bytes, round(exchange.received))

    def _apply_sparse(self, sparse: dict[int, LookUps], count: int) -> None:
        for n, look_ups in sparse.items():
            self._apply_rows(n, *summed_by_id(look_ups), count)

    def _apply_rows(self, n: int, ids: torch.Tensor, gradient: torch.Tensor, count: int) -> None:
        state = [self._learner.trained[n], *self._slots[n]]
        weight, *slots = (each.index_select(0, ids) for each in state)
        for each, rows in zip(state, self._optimizer.updated(weight, slots, gradient, count, torch.sqrt), strict=True):
            each.index_copy_(0, ids, rows)

    def _apply_dense(self, gradients: list[torch.Tensor], count: int | torch.Tensor) -> None:
        weights, slots = [self._learner.trained[n] for n in self._dense], [self._slots[n] for n in self._dense]
        if self._optimizer.name == "adagrad" and weights:  # All weights at once: four kernels, however many there are.
            squares = [own[0] for own in slots]
            torch._foreach_addcmul_(squares, gradients, gradients)
            roots = torch._foreach_sqrt(squares)
            torch._foreach_add_(roots, EPSILON)
            torch._foreach_addcdiv_(weights, gradients, roots, -self._optimizer.learning_rate)
            return
        for weight, own, gradient in zip(weights, slots, gradients, strict=True):
            torch._foreach_copy_([weight, *own], self._optimizer.updated(weight, own, gradient, count, torch.sqrt))


def update_rows_in_fixed_shapes(
    optimizer: Optimizer, state: list[torch.Tensor], look_ups: LookUps, sums: torch.Tensor, count: torch.Tensor
) -> None:
    """Update the rows that were looked up, of a table and its slots, without counting the distinct ones.

    `sums` is a table of zeros, and is so again afterwards. Every use of an id writes the same new row.
    """
    ids = torch.cat([own.flatten() for own, _ in look_ups]).long()
    sums.index_add_(0, ids, torch.cat([rows.flatten(0, -2).float() for _, rows in look_ups]))
    weight, *slots = (each.index_select(0, ids) for each in state)
    for each, rows in zip(
        state, optimizer.updated(weight, slots, sums.index_select(0, ids), count, torch.sqrt), strict=True
    ):
        each.index_copy_(0, ids, rows)
    sums.index_fill_(0, ids, 0)
