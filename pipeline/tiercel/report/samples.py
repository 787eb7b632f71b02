"""A few users, with what they met beside what they are recommended."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.recommend.from_bundle import recommend
from tiercel.recommend.pipeline import ListOptions
from tiercel.recommend.reasons import is_word, reasons
from tiercel.recommend.requested_users import RequestedUsers

ITEMS_SHOWN = 6
ACTIVITY_QUANTILES = (0.95, 0.7, 0.4, 0.1)


@dataclass(frozen=True)
class SampleUser:
    """One user's card in the report. Items go by their titles where they have any."""

    user_id: str
    items_met: int
    history: list[str]  # newest first
    recommended: list[tuple[str, str]]  # each with its reason


def sample_users(bundle: Bundle) -> list[SampleUser]:
    """From very active to barely so. They are not picked for how their lists look."""
    users, items = bundle.retrieval.users, bundle.retrieval.items
    activity = users.activity()
    active = activity.argsort(kind="stable")[(activity == 0).sum() :]
    samples = []
    for num in dict.fromkeys(active[int(q * len(active))] for q in ACTIVITY_QUANTILES if len(active)):
        nums = np.array([num])
        lists = recommend(bundle, RequestedUsers(nums), ListOptions(ITEMS_SHOWN))
        seen, recommended = users.seen(nums)[1], _names(items, lists.item_nums[0])
        because = [
            _reason_text(items, reason)
            for reason in reasons(bundle, RequestedUsers(nums), lists, ListOptions(ITEMS_SHOWN))[0]
        ]
        shown = list(zip(recommended, because, strict=False))
        samples.append(SampleUser(users.ids[num].as_py(), len(seen), _names(items, seen[::-1]), shown))
    return samples


def _names(items: Entities, nums: np.ndarray) -> list[str]:
    titles = items.ids if items.titles is None else items.titles
    return [titles[num].as_py() or items.ids[num].as_py() for num in nums[:ITEMS_SHOWN].tolist() if num >= 0]


def _reason_text(items: Entities, reason: str) -> str:
    return reason if is_word(reason) else f"because of {_names(items, items.nums_of(pa.array([reason])))[0]}"
