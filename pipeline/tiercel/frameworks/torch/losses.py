"""The losses: one for labels, and for retrieval a softmax over a sample that stands in for the whole catalogue."""

from collections.abc import Mapping, Sequence

import torch
from torch.nn import functional

from tiercel.models.sequence import BLOCKED
from tiercel.models.targets import Target

# The target of a row that the retrieval loss leaves out.
NO_CHOICE = -1
_LEAST_CHANCE = 1e-30


def predictions(targets: Sequence[Target], outputs: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
    """Each label's probability or value, from its output [rows]."""
    return {
        target.name: output.sigmoid() if target.kind == "binary" else output * target.deviation + target.mean
        for target, output in zip(targets, outputs, strict=True)
    }


def label_losses(
    targets: Sequence[Target], outputs: Sequence[torch.Tensor], batch: Mapping[str, torch.Tensor]
) -> list[torch.Tensor]:
    """For each label, its log loss or half its squared error in deviations, weighted and summed over rows."""
    losses = []
    for target, output in zip(targets, outputs, strict=True):
        labels, weights = batch[target.name].float(), target.weights_in(batch)
        reduction = "sum" if weights is None else "none"
        if target.kind == "binary":
            loss = functional.binary_cross_entropy_with_logits(output, labels, reduction=reduction)
        else:
            loss = functional.mse_loss(output, (labels - target.mean) / target.deviation, reduction=reduction) / 2
        loss = loss if weights is None else (loss * weights).sum()
        losses.append(loss if target.weight == 1 else target.weight * loss)
    return losses


def sampled_softmax_loss(
    queries: torch.Tensor, candidates: torch.Tensor, chosen: torch.Tensor, log_q: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Each row's loss.

    queries [rows, dim]; candidates [distinct items, dim]; chosen [rows], places among the candidates or NO_CHOICE;
    log_q [distinct items]. The correction is not scaled by the temperature.
    """
    logits = torch.addmm(log_q, queries, candidates.T, beta=-1, alpha=1 / temperature)
    return functional.cross_entropy(logits, chosen, ignore_index=NO_CHOICE, reduction="none")


def next_item_loss(
    queries: torch.Tensor,
    wanted: torch.Tensor,
    negatives: torch.Tensor,
    log_q: torch.Tensor,
    places: torch.Tensor,
    is_blocked: torch.Tensor,
) -> torch.Tensor:
    """Each row's loss, of a softmax over its wanted item and the negatives that all rows share.

    queries and wanted [rows, dim]; negatives [sampled, dim]; log_q [sampled]. A row leaves out the negatives at those
    of its `places` [rows, any] where `is_blocked`. The wanted item is always there, so it needs no correction.
    """
    own = (queries * wanted).sum(1)
    candidates = functional.pad(negatives, (0, 0, 0, 1))  # The last column of the logits is for the wanted item.
    with torch.no_grad():
        logits = (queries @ candidates.T).sub_(functional.pad(log_q, (0, 1)))
        logits[:, -1] = own
        logits.scatter_add_(1, places, is_blocked * BLOCKED)
        # On the CPU, fresh memory of this size costs more than the softmax does.
        chances = torch.softmax(logits, 1, out=logits) if logits.is_cpu else logits.softmax(1)
    # This has the loss's gradient, and spares the passes over the logits that the softmax's own would make.
    slope = (queries * (chances @ candidates)).sum(1) + (chances[:, -1] - 1) * own
    return slope - slope.detach() - (chances[:, -1] + _LEAST_CHANCE).log()
