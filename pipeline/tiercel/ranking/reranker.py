"""The ranker as one more term of a list's order. It is costly, so it scores only the head of the list."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tiercel.job.schema import Job
from tiercel.ranking.candidates import Candidates, Choices
from tiercel.ranking.fitting import accepted_parts, are_enough
from tiercel.threads import in_threads

Encoded = dict[str, np.ndarray]
CANDIDATES = 50  # that the ranker reorders
WEIGHTS = (0.25, 0.5, 1.0, 2.0, 4.0)
USERS_AT_ONCE = 256
# A ranker without a label predicts CHOSEN, and also reads each signal's part of the blend.
CHOSEN, SIGNAL_SCORES = "_chosen", "_signal_scores"


@dataclass(frozen=True)
class CandidateRanking:
    """For a ranker without a label: the moments of the blend's parts over the candidates that it learnt from."""

    means: list[float]
    deviations: list[float]

    def signal_scores(self, parts: np.ndarray) -> np.ndarray:
        """The ranker's input, from `Blend.parts` [..., parts]."""
        return ((parts - self.means) / self.deviations).astype(np.float32)


@dataclass(frozen=True)
class Goal:
    """What a ranker orders candidates by: the blend with the first label's prediction, or else the objectives alone."""

    label: str
    kind: str
    objectives: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job) -> "Goal":
        """For the job's ranker."""
        if job.ranks_candidates:
            return cls(CHOSEN, "binary")
        return cls(job.events.label[0].output, job.events.label[0].kind, job.objectives)

    def terms(self, predictions: Mapping[str, np.ndarray]) -> Encoded:
        """By label, [rows]. Their sum is the ranker's part of a score.

        The blend's score is a log-probability of meeting the item, so adding the log-probability of liking it gives
        that of both. A regression label is added as it is.
        """
        if self.objectives:
            return {name: np.float32(weight) * predictions[name] for name, weight in self.objectives.items()}
        own = predictions[self.label]
        return {self.label: np.log(np.maximum(own, 1e-7)) if self.kind == "binary" else own}


@dataclass(frozen=True)
class Reranker:
    """A ranker, with what it needs to score any item for a user before any event has happened."""

    predict: Callable[[Encoded], Encoded]  # each label's probability or value, [rows]
    goal: Goal
    items: Mapping[str, np.ndarray]  # every item's features
    context: Encoded = field(default_factory=dict)  # one row of some features of an event, for users who bring none
    of_candidates: CandidateRanking | None = None

    def bonuses(self, users: Mapping[str, np.ndarray], item_nums: np.ndarray, parts: np.ndarray | None) -> np.ndarray:
        """[users, candidates]: what is added to the blend's scores, before its weight."""
        return np.sum(list(self.terms(users, item_nums, parts).values()), axis=0)

    def terms(self, users: Mapping[str, np.ndarray], item_nums: np.ndarray, parts: np.ndarray | None) -> Encoded:
        """The same, by label."""
        terms = {name: np.zeros(item_nums.shape, np.float32) for name in self.goal.objectives or [self.goal.label]}

        def fill(start: int) -> None:
            rows, places = (item_nums[start : start + USERS_AT_ONCE] >= 0).nonzero()
            if not len(rows):
                return
            rows += start
            features = {name: values.repeat(len(rows), axis=0) for name, values in self.context.items()}
            features |= {name: values[rows] for name, values in users.items()}
            features |= {name: values[item_nums[rows, places]] for name, values in self.items.items()}
            if self.of_candidates and parts is not None:
                features[SIGNAL_SCORES] = self.of_candidates.signal_scores(parts[rows, places])
            for name, values in self.goal.terms(self.predict(features)).items():
                terms[name][rows, places] = values

        list(in_threads(fill, range(0, len(item_nums), USERS_AT_ONCE)))
        return terms


def reranked(
    nums: np.ndarray, scores: np.ndarray, bonuses: np.ndarray, alone: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Only the first candidates move, so a longer list begins as a shorter one does. Absent ones (-1) stay last.

    `alone`, the bonuses are the new scores.
    """
    head = nums[:, :CANDIDATES]
    combined = np.where(head >= 0, bonuses if alone else scores[:, :CANDIDATES] + bonuses, -np.inf).astype(np.float32)
    order = np.argsort(-combined, axis=1, kind="stable")
    head, combined = np.take_along_axis(head, order, axis=1), np.take_along_axis(combined, order, axis=1)
    # The rest keep their order and their gaps, below the last reranked score.
    tail, tail_scores = nums[:, CANDIDATES:], scores[:, CANDIDATES:].copy()
    longer = (tail >= 0).any(axis=1)
    tail_scores[longer] = combined[longer, -1:] + (tail_scores[longer] - scores[longer, CANDIDATES - 1, None])
    return np.hstack([head, tail]), np.hstack([combined, tail_scores])


def head_table(nums: np.ndarray, scores: np.ndarray, bonuses: np.ndarray) -> Candidates:
    """The heads of some lists, with the blend's scores and the ranker's bonuses as their two parts."""
    return Candidates(nums, {"blend": np.where(nums >= 0, scores, 0)[:, :, None], "ranker": bonuses[:, :, None]})


def head_ndcg(choices: Choices, weight: float) -> float:
    """NDCG@10 of a `head_table`, with this weight for the ranker."""
    return choices.ndcg({"blend": [1.0], "ranker": [weight]})


def objective_figures(choices: Choices) -> dict[str, float]:
    """As `fitted_weight`, for a job whose objectives order the head whatever that does to NDCG."""
    figures = {"valid_without": head_ndcg(choices, 0.0), "valid_with": choices.ndcg({"ranker": [1.0]})}
    return {"weight": 1.0, "best_weight": 1.0, **figures}


def fitted_weight(choices: Choices, is_forced: bool) -> dict[str, float]:
    """The ranker's `weight`, from the choices of a `head_table`, with the figures behind it for metrics.json."""
    without, figures = head_ndcg(choices, 0.0), {weight: head_ndcg(choices, weight) for weight in WEIGHTS}
    best = max(figures, key=figures.__getitem__)
    helps = are_enough(choices) and figures[best] > without and "ranker" in accepted_parts(choices)
    weight = best if is_forced or helps else 0.0
    return {"weight": weight, "best_weight": best, "valid_without": without, "valid_with": figures[best]}
