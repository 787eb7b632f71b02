"""The sample shop's offers slot: pages of items that were shown, the offers of each store, and a price list.

An item sells better while it is on offer, and in the weeks of a craze that no table records. Low slots get fewer looks.
"""

import numpy as np
import pyarrow as pa

from tiercel.sample.shop import FIRST_DAY, Shop

STORES = ("north", "south", "west")
LOOKS = (1.0, 0.7, 0.5, 0.35)  # the chance that each slot is looked at
_WEEKS, _WEEK_SECONDS, _FEATURED = 26, 7 * 86_400, 80


def draw_offers_slot(shop: Shop, events: int, seed: int) -> dict[str, pa.Table]:
    """The tables `pages`, with about so many rows, `offers` and `prices`."""
    rng, traits, ids = np.random.default_rng(seed), shop.traits, shop.items["item_id"]
    featured, count = min(_FEATURED, len(ids)), max(events // len(LOOKS), 1)
    shape = featured, len(STORES), _WEEKS
    discounts = rng.choice([0.1, 0.2, 0.3, 0.5], shape) * (rng.random(shape) < 0.2)
    crazes = (rng.random((featured, _WEEKS // 2)) < 0.15).repeat(2, axis=1)
    first_prices = np.round(rng.lognormal(2.5, 0.6, len(ids)), 2)
    later_prices, rises = np.round(first_prices * 1.15, 2), rng.integers(1, _WEEKS, len(ids))

    pages = np.arange(count).repeat(len(LOOKS))
    users, stores = (rng.integers(0, size, count)[pages] for size in (len(traits.favourites), len(STORES)))
    seconds, slots = np.sort(rng.integers(0, _WEEKS * _WEEK_SECONDS, count))[pages], np.tile(range(len(LOOKS)), count)
    items = (
        rng.integers(0, featured, count)[pages] + slots * rng.integers(1, max(featured // 4, 2), count)[pages]
    ) % featured
    weeks = seconds // _WEEK_SECONDS
    discount, is_liked = discounts[items, stores, weeks], traits.department[items] == traits.favourites[users, 0]
    logits = -2 + 0.5 * traits.quality[items] + 1.2 * is_liked + 5 * discount + 2 * crazes[items, weeks]
    bought = rng.random(len(items)) < np.array(LOOKS)[slots] / (1 + np.exp(-logits))
    price = np.where(weeks < rises[items], first_prices[items], later_prices[items])

    offered, offered_in, offered_from = discounts.nonzero()
    twice, is_later = np.arange(len(ids)).repeat(2), np.tile([False, True], len(ids))
    shown = {
        "page_id": [f"page-{number + 1:05}" for number in pages],
        "user_id": shop.users["user_id"].take(users),
        "store": np.array(STORES)[stores],
        "time": FIRST_DAY + seconds,
        "slot": slots + 1,
        "item_id": ids.take(items),
        "bought": bought.astype(int),
        "spend": np.round(bought * price * (1 - discount), 2),
    }
    offers = {
        "item_id": ids.take(offered),
        "store": np.array(STORES)[offered_in],
        "starts": FIRST_DAY + offered_from * _WEEK_SECONDS,
        "ends": FIRST_DAY + (offered_from + 1) * _WEEK_SECONDS,
        "discount": discounts[discounts > 0],
    }
    prices = {
        "item_id": ids.take(twice),
        "since": FIRST_DAY + rises[twice] * is_later * _WEEK_SECONDS,
        "category": shop.items["department"].take(twice),
        "price": np.where(is_later, later_prices[twice], first_prices[twice]),
    }
    return {"pages": pa.table(shown), "offers": pa.table(offers), "prices": pa.table(prices)}
