"""The sample shop's visits and catalogue: kinds of events, baskets, text, stock and a time of day that matters.

A visit stays in one department, where some items go in pairs. That is mostly a favourite of the user's, but the first
department draws visits in the morning and the second in the evening.
"""

import numpy as np
import pyarrow as pa

from tiercel.sample.shop import DEVICES, FIRST_DAY, Shop

BRANDS = ("Alder", "Birch", "Cedar", "Hazel", "Larch", "Rowan", "Willow")
VIEWS_A_VISIT = 3
DRAWN_BY_THE_HOUR = 0.4
_DAYS = 180


def draw_catalogue(shop: Shop, seed: int) -> pa.Table:
    """The shop's items, with what rules and text need."""
    rng, items = np.random.default_rng(seed), shop.items
    count = len(items)
    brands = rng.choice(BRANDS, count, p=np.arange(7, 0, -1) / 28)
    return pa.table(
        {
            "item_id": items["item_id"],
            "title": items["title"],
            "brand": brands,
            "category": items["department"],
            "price": items["price"],
            "stock": rng.integers(1, 40, count) * (rng.random(count) > 0.1),
        }
    )


def draw_visits(shop: Shop, events: int, seed: int) -> pa.Table:
    """About so many events, in order of time."""
    rng, traits = np.random.default_rng(seed), shop.traits
    count, departments = max(events // (2 * VIEWS_A_VISIT), 1), traits.department.max() + 1
    users, hours = rng.integers(0, len(traits.favourites), count), rng.choice([7, 8, 12, 13, 19, 20], count)
    starts = (rng.integers(0, _DAYS, count) * 24 + hours) * 3600 + rng.integers(0, 3000, count)
    department = traits.favourites[users, (rng.random(count) < 0.3).astype(int)]
    is_drawn = (rng.random(count) < DRAWN_BY_THE_HOUR) & ((hours < 12) | (hours > 13))
    department[is_drawn] = hours[is_drawn] > 13

    visits = np.arange(count).repeat(1 + rng.poisson(VIEWS_A_VISIT - 1, count))
    items = np.empty(len(visits), np.int64)
    for number in range(departments):
        demand, own = traits.demand * (traits.department == number), department[visits] == number
        items[own] = rng.choice(len(demand), own.sum(), p=demand / demand.sum())
    partners = np.minimum(((items // departments) ^ 1) * departments + items % departments, len(traits.demand) - 1)
    follows = np.flatnonzero((np.diff(visits) == 0) & (rng.random(len(visits) - 1) < 0.5)) + 1
    items[follows] = partners[follows - 1]

    liking = traits.quality[items] + rng.normal(0, 0.7, len(items))
    reached = {"view": liking > -np.inf, "dislike": liking < -1.4, "cart": liking > -0.2, "purchase": liking > 0.2}
    steps, views = np.nonzero(np.stack(list(reached.values())))
    seconds = starts[visits[views]] + 20 * (views - visits.searchsorted(visits)[views]) + steps
    order = np.argsort(seconds, kind="stable")
    steps, views, seconds = steps[order], views[order], seconds[order]
    return pa.table(
        {
            "user_id": shop.users["user_id"].take(users[visits[views]]),
            "visit_id": [f"visit-{number + 1:05}" for number in visits[views]],
            "item_id": shop.items["item_id"].take(items[views]),
            "time": FIRST_DAY + seconds,
            "action": np.array(list(reached))[steps],
            "quantity": np.where(steps == len(reached) - 1, rng.geometric(0.7, len(steps)), 1),
            "device": rng.choice(DEVICES, count)[visits[views]],
        }
    )
