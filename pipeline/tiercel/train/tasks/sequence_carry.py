"""Carrying a sequence encoder's weights over to one for later data, whose vocabularies may differ."""

import numpy as np

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.vocabulary import UNKNOWN
from tiercel.frameworks.interface import Learner
from tiercel.models.sequence import FIRST_CODE, LEARNT_ITEMS, SequenceProblem
from tiercel.train.loop.warm_start import copy_by_id


def carry_weights(earlier: Learner, earlier_encoder: Encoder, later: Learner, encoder: Encoder) -> None:
    """Items keep their embeddings by item_num, and features by value. A new item starts as an unknown one."""
    old_table, table = earlier.weights[0].read(), later.weights[0].read().copy()
    old_rows = {rows.vocabulary: old_table[rows.start : rows.stop] for rows in earlier.embeddings}
    for rows in later.embeddings:
        old, new = old_rows[rows.vocabulary], table[rows.start : rows.stop]
        if rows.vocabulary == LEARNT_ITEMS:
            new[:] = old[_earlier_codes(earlier, later)]
        else:
            new[:] = old[UNKNOWN]
            copy_by_id(rows.vocabulary, old, earlier_encoder, new, encoder)
    later.weights[0].assign(table)
    for weight, old_weight in zip(later.weights[1:], earlier.weights[1:], strict=True):
        weight.assign(old_weight.read())


def _earlier_codes(earlier: Learner, later: Learner) -> np.ndarray:
    """For each of the later encoder's codes of items, the earlier one's."""
    before, after = earlier.problem, later.problem
    assert isinstance(before, SequenceProblem)
    assert isinstance(after, SequenceProblem)
    return np.concatenate([np.arange(FIRST_CODE), before.catalogue[before.item_id][after.learnt_items]])
