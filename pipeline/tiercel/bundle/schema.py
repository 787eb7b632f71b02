"""A bundle's own record of its model inputs, so that it does not depend on how a later Tiercel reads its job."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tiercel.job.features import Feature
from tiercel.job.schema import Categorical, MultiHot, Numeric, Text, Vector

_OPTIONS: dict[str, Any] = {"categorical": Categorical, "numeric": Numeric, "multi_hot": MultiHot, "vector": Vector}


def schema_record(features: Sequence[Feature]) -> list[dict[str, Any]]:
    """The content of `schema.json`."""
    return [
        vars(feature) | {"options": feature.options.model_dump(), "text": feature.text and feature.text.model_dump()}
        for feature in features
    ]


def features_in_record(record: Sequence[dict[str, Any]]) -> list[Feature]:
    """What `schema_record` was given."""
    features = []
    for own in record:
        options, text = _OPTIONS[own["kind"]](**own["options"]), own["text"] and Text(**own["text"])
        features.append(replace(Feature(**own), options=options, text=text))
    return features
