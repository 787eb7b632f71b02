"""The sequence encoder's settings that a job leaves out, from the shape of its data and a budget of arithmetic."""

from dataclasses import dataclass, replace

import numpy as np

from tiercel.job.schema import SequenceEncoder
from tiercel.models.settings import Settings
from tiercel.store.timelines import Timelines

# Past so many events for each worker, a sample of the users stands for all.
MOST_EVENTS, MOST_EVENTS_ON_A_GPU = 2_000_000, 20_000_000
# Multiplications in all of a worker's forward passes. It is not a budget of seconds, so that a run repeats.
BUDGET, BUDGET_ON_A_GPU = 1.7e12, 2e14
LONGEST_HORIZON = 8
PATIENT_STEPS = 450  # without a gain
# Fewer events than this teach a transformer little, so it is kept small and brief.
FEW_EVENTS = 10_000
_HEAD_WIDTH = 32


@dataclass(frozen=True)
class SequenceSettings(Settings):
    """docs/sequence.md explains each key. `batch_size` counts rows of `length` events."""

    layers: int
    length: int
    negatives: int
    horizon: int  # how many of the next events a position's target is drawn from, at least

    @property
    def heads(self) -> int:
        """The most attention heads of equal width that are not narrow."""
        dim = self.embedding_dim
        return max(count for count in range(1, max(dim // _HEAD_WIDTH, 1) + 1) if dim % count == 0)

    def multiplications(self) -> int:
        """For one event. A pass over an array that is not a product counts as the multiplications that take as long."""
        dim = self.embedding_dim
        layer = 8 * dim * dim + 2 * self.length * dim + 600 * dim
        return self.layers * layer + self.negatives * (dim + 16) + 1_000 * dim

    def for_catching_up(self, trained_epochs: int) -> "SequenceSettings":
        """A short and gentler training that continues one of so many epochs."""
        epochs = max(round(trained_epochs / 4), 1)
        return replace(self, epochs=epochs, learning_rate=self.learning_rate / 2)


def sequence_settings(
    section: SequenceEncoder, timelines: Timelines, judged_events: float | None, workers: int = 1, on_gpu: bool = False
) -> SequenceSettings:
    """For training on `timelines`. `judged_events` is how many a validation user has on average, if there are any."""
    events, items = max(len(timelines.item_nums), 1), max(len(np.unique(timelines.item_nums)), 1)
    is_small = events < FEW_EVENTS
    length = section.length or _length(timelines.lengths)
    # A log that is more than one worker would take gets more workers' batches and budgets.
    shares = min(max(events / (MOST_EVENTS_ON_A_GPU if on_gpu else MOST_EVENTS), 1), workers)
    events_per_step = np.clip(events // 100, 256, shares * (4_096 if on_gpu else 1_024))
    derived = SequenceSettings(
        model="sequence",
        optimizer="adam",
        embedding_dim=32 if is_small else 64,
        batch_size=max(int(events_per_step) // length, workers),
        epochs=0,
        patience=int(np.clip(round(PATIENT_STEPS * events_per_step / events), 1, 4)),
        learning_rate=0.005,
        dropout=_dropout(events / items),
        averaged_epochs=1,
        layers=1 if is_small else 2,
        length=length,
        negatives=16_384 if on_gpu else 1_024,
        horizon=int(np.clip(round((judged_events or 1) / 2), 1, LONGEST_HORIZON)),
    )
    settings = replace(derived, **section.model_dump(exclude_none=True))
    cost = events / shares * replace(settings, negatives=min(settings.negatives, items)).multiplications()
    most = 3 if is_small else 60 if judged_events else 15
    epochs = section.epochs or int(np.clip((BUDGET_ON_A_GPU if on_gpu else BUDGET) // cost, 2, most))
    return replace(settings, epochs=epochs, averaged_epochs=int(np.clip(epochs // 6, 1, 3)))


def _length(lengths: np.ndarray) -> int:
    """The multiple of 8 that holds nearly every user's events, up to 64."""
    usual = np.percentile(lengths[lengths > 0], 98) if lengths.any() else 0
    return int(np.clip(8 * np.ceil(usual / 8), 8, 64))


def _dropout(events_per_item: float) -> float:
    """The fewer events an item has, the sooner the model memorises them."""
    return round(float(np.interp(np.log10(events_per_item), [1, 2.5], [0.5, 0.2])), 2)
