"""What a ranker without a label needs beside its network."""

from dataclasses import dataclass

import numpy as np

CHOSEN = "_chosen"  # its label
SIGNAL_SCORES = "_signal_scores"  # its input from the blend


@dataclass(frozen=True)
class CandidateRanking:
    """`means` and `deviations` are those of the blend's parts over the candidates that it learnt from."""

    means: list[float]
    deviations: list[float]
    context_weight: float = 0.0  # the ranker's weight in a request that gives a context

    def signal_scores(self, parts: np.ndarray) -> np.ndarray:
        """The ranker's input, from `Blend.parts` [..., parts]."""
        return ((parts - self.means) / self.deviations).astype(np.float32)
