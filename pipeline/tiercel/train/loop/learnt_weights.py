"""A model's weights, kept apart from it, so that one for later data can start from them, in either framework."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from merlin.schema import Tags

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.vocabulary import UNKNOWN
from tiercel.frameworks.interface import EmbeddingRows, Learner, ShardedWeight, Weight
from tiercel.models.sequence import FIRST_CODE, LEARNT_ITEMS, SequenceProblem
from tiercel.store.arrays import open_arrays, save_arrays
from tiercel.store.mapped import blocks, new_file, take_rows, write_rows


@dataclass(frozen=True)
class LearntWeights:
    """The weights in their order, and which rows of which ones are each vocabulary's embeddings."""

    arrays: list[Any]  # `Rows` to write, or arrays that were read
    embeddings: list[EmbeddingRows]
    features: list[list[object]]
    item_nums: np.ndarray  # what the codes of LEARNT_ITEMS stand for, in a model that has that vocabulary

    @classmethod
    def of(cls, learner: Learner) -> "LearntWeights":
        """As they are now."""
        arrays = [weight.rows() for weight in learner.weights]
        return cls(arrays, list(learner.embeddings), _described(learner), _learnt_items(learner))

    @classmethod
    def read(cls, bundle: Path, section: str) -> "LearntWeights | None":
        """None if the bundle has no such model."""
        if not (bundle / f"weights/{section}.npz").exists():
            return None
        record = json.loads((bundle / f"weights/{section}.json").read_text())
        embeddings = [EmbeddingRows(0, name, *span) for name, span in record["rows"].items()]
        embeddings += [EmbeddingRows(*rows) for rows in record.get("other_rows", [])]
        arrays = open_arrays(bundle / f"weights/{section}.npz")
        item_nums = arrays.pop("item_nums", np.empty(0, np.int64))
        return cls([arrays[f"arr_{n}"] for n in range(len(arrays))], embeddings, record["features"], item_nums)

    def write(self, bundle: Path, section: str) -> None:
        """Into a bundle that is being written."""
        (bundle / "weights").mkdir(exist_ok=True)
        arrays = {f"arr_{position}": array for position, array in enumerate(self.arrays)}
        save_arrays(bundle / f"weights/{section}.npz", arrays | {"item_nums": self.item_nums})
        record = {
            "features": self.features,
            "rows": {rows.vocabulary: [rows.start, rows.stop] for rows in self.embeddings if rows.position == 0},
            "other_rows": [rows for rows in self.embeddings if rows.position > 0],
        }
        (bundle / f"weights/{section}.json").write_text(json.dumps(record, indent=1))

    def other_width(self, learner: Learner) -> int | None:
        """The width of embeddings that are too wide or too narrow for the learner, if there are any."""
        widths = ((old.shape[1], learner.weights[rows.position].shape[1]) for old, rows in self._matches(learner))
        return next((old for old, new in widths if old != new), None)

    def carry_embeddings(
        self,
        earlier: Encoder,
        learner: Learner,
        encoder: Encoder,
        earlier_nums: np.ndarray | None = None,
        scratch: Path | None = None,
    ) -> int:
        """Known ids keep their embeddings. Returns how many there are.

        `earlier_nums` [items] has the item_num that each item had before, or -1, where catalogues differ. A sharded
        table is put together in `scratch`.
        """
        sources: dict[int, list[tuple[EmbeddingRows, np.ndarray, np.ndarray]]] = defaultdict(list)
        kept = 0
        for old, rows in self._matches(learner):
            if rows.vocabulary == LEARNT_ITEMS:
                nums = _learnt_items(learner)
                codes, count = _codes_by_item(self.item_nums, nums if earlier_nums is None else earlier_nums[nums])
            else:
                codes, count = _codes_by_id(rows, len(old), earlier, encoder)
            sources[rows.position].append((rows, old, codes))
            kept += count
        for position, own in sources.items():
            _carry(learner.weights[position], own, scratch)
        return kept

    def carry_layers(self, learner: Learner) -> bool:
        """The other weights carry over only if the model is alike. Returns whether it is."""
        old, new = _besides(self.arrays, self.embeddings), _besides(learner.weights, learner.embeddings)
        if self.features != _described(learner) or [each.shape for each in old] != [each.shape for each in new]:
            return False
        for weight, values in zip(new, old, strict=True):
            weight.assign(values)
        return True

    def _matches(self, learner: Learner) -> list[tuple[np.ndarray, EmbeddingRows]]:
        """A model may embed one vocabulary twice. Then its first is matched with the first, and so on."""
        unused, matches = list(self.embeddings), []
        for rows in learner.embeddings:
            if match := next((each for each in unused if each.vocabulary == rows.vocabulary), None):
                unused.remove(match)
                matches.append((self.arrays[match.position][match.start : match.stop], rows))
        return matches


def save_weights(bundle: Path, section: str, learner: Learner) -> None:
    """For a warm start."""
    LearntWeights.of(learner).write(bundle, section)


def _carry(weight: Weight, sources: list[tuple[EmbeddingRows, np.ndarray, np.ndarray]], scratch: Path | None) -> None:
    """Each source has some rows of the weight, their earlier embeddings, and each one's earlier code or -1."""
    whole = new_file(scratch, weight.shape) if scratch and isinstance(weight, ShardedWeight) else None
    for place, block in blocks(weight.rows()):
        block = block.copy()
        for rows, old, codes in sources:
            start, stop = max(place.start, rows.start), min(place.stop, rows.stop)
            own = codes[start - rows.start : max(stop, start) - rows.start]
            block[start - place.start + np.flatnonzero(own >= 0)] = take_rows(old, own[own >= 0])
        if whole is None:
            weight.assign_rows(place, block)
        else:
            write_rows(whole.filename, place.start, block)
    if whole is not None:
        weight.assign(whole)


def _codes_by_id(rows: EmbeddingRows, earlier_size: int, earlier: Encoder, encoder: Encoder) -> tuple[np.ndarray, int]:
    """The earlier code of each of today's, or -1, and how many ids have one."""
    name, codes = rows.vocabulary, np.full(rows.stop - rows.start, -1)
    if not (encoder.rules[name].vocabulary and earlier.rules[name].vocabulary):
        is_alike = encoder.rules[name].kind == earlier.rules[name].kind and earlier_size == len(codes)
        return np.arange(len(codes)) if is_alike else codes, 0  # Quantile buckets have no ids, only an order.
    before, after = earlier.vocabulary(name), encoder.vocabulary(name)
    positions = before.positions(after.values)
    codes[after.first_code :] = np.where(positions >= 0, before.first_code + positions, -1)
    if before.first_code == after.first_code:
        codes[: after.first_code] = np.arange(after.first_code)
    return codes, int((positions >= 0).sum())


def _codes_by_item(old_nums: np.ndarray, nums: np.ndarray) -> tuple[np.ndarray, int]:
    """The same. A new item starts as the unknown one that it was."""
    known = np.isin(nums, old_nums)
    codes = np.where(known, FIRST_CODE + old_nums.searchsorted(nums), UNKNOWN)
    return np.append(np.arange(FIRST_CODE), codes), int(known.sum())


def _learnt_items(learner: Learner) -> np.ndarray:
    return learner.problem.learnt_items if isinstance(learner.problem, SequenceProblem) else np.empty(0, np.int64)


def _besides(weights: Sequence, embeddings: Sequence[EmbeddingRows]) -> list:
    tables = {rows.position for rows in embeddings}
    return [weight for position, weight in enumerate(weights) if position not in tables]


def _described(learner: Learner) -> list[list[object]]:
    return [[column.name, column.is_list, Tags.CATEGORICAL in column.tags] for column in learner.problem.features]
