"""All that Tiercel knows of each model besides its network. docs/own-model.md says how to add one."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ModelSpec:
    """What the job file, the settings and training ask about a model, so that none of them reads its name."""

    section: Literal["retrieval", "ranking"] | None  # the section whose `model` may name it
    network: str | None  # the module with its `build`, among each framework's `models`; None for a user's function
    optimizer: str = "adam"  # It needs no tuning. Adagrad's defaults were found for the models that name it.
    keys: tuple[str, ...] = ()  # of its section, those that not every model reads
    predicts_labels: bool = False  # a retrieval model that also learns the labels, from all rows
    has_prior: bool = False  # on its embeddings
    is_stacked: bool = False  # with a regression and boosted trees, where data is small


_DLRM_KEYS, _DCN_KEYS = ("bottom", "top"), ("cross_layers", "deep")

MODELS = {
    "two_tower": ModelSpec("retrieval", "two_tower", "adagrad"),
    "joint": ModelSpec("retrieval", "two_tower", "adagrad", ("loss_weights",), predicts_labels=True, is_stacked=True),
    "merlin_two_tower": ModelSpec("retrieval", "merlin_two_tower"),
    "dlrm": ModelSpec("ranking", "dlrm", "adagrad", _DLRM_KEYS, has_prior=True, is_stacked=True),
    "dcn": ModelSpec("ranking", "dcn", "adagrad", _DCN_KEYS, has_prior=True, is_stacked=True),
    "merlin_dlrm": ModelSpec("ranking", "merlin_dlrm", keys=_DLRM_KEYS),
    "sequence": ModelSpec(None, "sequence"),
}
_USERS_OWN = ModelSpec(None, None, keys=_DLRM_KEYS + _DCN_KEYS)


def spec_of(model: str) -> ModelSpec:
    """For a built-in model's name, or the place of a user's function."""
    return MODELS.get(model, _USERS_OWN)


def models_for(section: str) -> list[str]:
    """The built-in models that a section may name."""
    return [name for name, spec in MODELS.items() if spec.section == section]


def unread_keys(section: str, model: str) -> dict[str, str]:
    """The keys of a section that this model does not read, each with the first model that does."""
    readers = {key: name for name in reversed(models_for(section)) for key in MODELS[name].keys}
    return {key: name for key, name in readers.items() if key not in spec_of(model).keys}
