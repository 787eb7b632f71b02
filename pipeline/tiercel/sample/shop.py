"""A synthetic shop, drawn from a seed.

Retrieval has this to find: each user mostly buys from two favourite departments. Ranking has this: a rating
rises with the item's quality, the user's generosity, a favourite department and a discount.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

DEPARTMENTS = {
    "camping": ("Tent", "Lantern", "Hammock", "Compass"),
    "kitchen": ("Skillet", "Whisk", "Stockpot", "Grater"),
    "music": ("Ukulele", "Metronome", "Harmonica", "Tambourine"),
    "garden": ("Trowel", "Planter", "Watering Can", "Trellis"),
    "cycling": ("Saddle", "Pannier", "Helmet", "Bike Pump"),
    "painting": ("Easel", "Sketchbook", "Brush Set", "Palette"),
    "coffee": ("Grinder", "Moka Pot", "Milk Jug", "Dripper"),
    "games": ("Chess Set", "Jigsaw", "Dice Tower", "Domino Set"),
    "pets": ("Dog Lead", "Cat Tree", "Bird Feeder", "Fish Tank"),
    "photography": ("Tripod", "Lens Hood", "Camera Strap", "Reflector"),
    "swimming": ("Goggles", "Kickboard", "Snorkel", "Wetsuit"),
    "woodwork": ("Chisel", "Hand Plane", "Mallet", "Coping Saw"),
}
COLOURS = ("Amber", "Cobalt", "Crimson", "Ivory", "Jade", "Ochre", "Olive", "Plum", "Sand", "Silver", "Slate", "Teal")
STYLES = ("Classic", "Compact", "Deluxe", "Everyday", "Heritage", "Rugged", "Studio", "Travel")
TAGS = ("gift", "handmade", "imported", "recycled", "beginner")
COUNTRIES = ("BR", "DE", "IN", "JP", "KE", "US")
DEVICES = ("phone", "laptop", "tablet")

FIRST_DAY = np.datetime64("2024-01-01T00:00:00", "s")
YEAR_SECONDS = 365 * 24 * 3600
ITEMS_A_DEPARTMENT = 20  # a small catalogue has fewer departments, so that each still offers a choice
UNSOLD_SHARE = 0.02
LOYALTY = 0.9  # the share of purchases made in a favourite department
REDRAWS = 4


@dataclass(frozen=True)
class Shop:
    """The sample's three tables, and what they were drawn from."""

    users: pa.Table
    items: pa.Table
    events: pa.Table
    traits: "Traits"


@dataclass(frozen=True)
class Traits:
    """What drives the events, and what a model has to recover."""

    department: np.ndarray  # [items]
    quality: np.ndarray  # [items]
    demand: np.ndarray  # [items]; 0 for an item that nobody buys
    favourites: np.ndarray  # [users, 2] departments
    generosity: np.ndarray  # [users]


def draw_shop(users: int, items: int, events: int, seed: int) -> Shop:
    """The same arguments always give the same shop."""
    rng = np.random.default_rng(seed)
    traits = _draw_traits(rng, users, items)
    user_table, item_table = _user_table(rng, traits), _item_table(rng, traits)
    user_nums, item_nums = _draw_purchases(rng, traits, events)
    discount = rng.choice([0.0, 0.1, 0.25, 0.5], events, p=[0.55, 0.2, 0.15, 0.1])
    in_favourite = (traits.favourites[user_nums] == traits.department[item_nums, None]).any(axis=1)
    liking = traits.quality[item_nums] + traits.generosity[user_nums] + in_favourite + 2.5 * discount
    event_table = pa.table(
        {
            "user_id": user_table["user_id"].take(user_nums),
            "item_id": item_table["item_id"].take(item_nums),
            "time": FIRST_DAY + np.sort(rng.integers(0, YEAR_SECONDS, events)),
            "rating": np.rint(2.7 + liking + rng.normal(0, 0.6, events)).clip(1, 5).astype(np.int8),
            "device": _with_nulls(rng, rng.choice(DEVICES, events, p=[0.6, 0.3, 0.1]), 0.03),
            "discount": _with_nulls(rng, discount, 0.05),
        }
    )
    return Shop(user_table, item_table, event_table, traits)


def _draw_traits(rng: np.random.Generator, users: int, items: int) -> Traits:
    departments = int(np.clip(items // ITEMS_A_DEPARTMENT, 2, len(DEPARTMENTS)))
    demand = rng.lognormal(0, 0.9, items)
    demand[-max(1, round(items * UNSOLD_SHARE)) :] = 0
    return Traits(
        department=np.arange(items) % departments,
        quality=rng.normal(0, 0.8, items),
        demand=demand,
        favourites=rng.random((users, departments)).argsort(axis=1)[:, :2],
        generosity=rng.normal(0, 0.4, users),
    )


def _draw_purchases(rng: np.random.Generator, traits: Traits, events: int) -> tuple[np.ndarray, np.ndarray]:
    activity = rng.lognormal(0, 0.7, len(traits.favourites))
    user_nums = rng.choice(len(activity), events, p=activity / activity.sum())
    item_nums = _draw_items(rng, traits, user_nums)
    for _ in range(REDRAWS):  # leaves a few repeat purchases, as real logs have
        _, firsts = np.unique(user_nums * len(traits.demand) + item_nums, return_index=True)
        repeats = np.setdiff1d(np.arange(events), firsts)
        item_nums[repeats] = _draw_items(rng, traits, user_nums[repeats])
    return user_nums, item_nums


def _draw_items(rng: np.random.Generator, traits: Traits, user_nums: np.ndarray) -> np.ndarray:
    count, departments = len(user_nums), traits.department.max() + 1
    favourite = traits.favourites[user_nums, (rng.random(count) < 0.3).astype(int)]
    visited = np.where(rng.random(count) < LOYALTY, favourite, rng.integers(0, departments, count))
    item_nums = np.empty(count, np.int64)
    for department in range(departments):
        demand, visits = traits.demand * (traits.department == department), visited == department
        item_nums[visits] = rng.choice(len(demand), visits.sum(), p=demand / demand.sum())
    return item_nums


def _user_table(rng: np.random.Generator, traits: Traits) -> pa.Table:
    count, names = len(traits.favourites), list(DEPARTMENTS)
    told = zip(traits.favourites, rng.integers(0, 3, count), rng.random(count) < 0.1, strict=True)
    interests = [None if silent else [names[num] for num in both[:length]] for both, length, silent in told]
    age = np.rint(44 + 25 * traits.generosity + rng.normal(0, 7, count)).clip(18, 90).astype(np.int32)
    return pa.table(
        {
            "user_id": [f"user-{num + 1:04}" for num in range(count)],
            "country": _with_nulls(rng, rng.choice(COUNTRIES, count), 0.05),
            "age": _with_nulls(rng, age, 0.1),
            "interests": pa.array(interests, pa.list_(pa.string())),
        }
    )


def _item_table(rng: np.random.Generator, traits: Traits) -> pa.Table:
    count = len(traits.department)
    departments = np.array(list(DEPARTMENTS))[traits.department]
    words = zip(rng.choice(STYLES, count), rng.choice(COLOURS, count), departments, strict=True)
    titles = [f"{style} {colour} {rng.choice(DEPARTMENTS[department])}" for style, colour, department in words]
    tags = ["|".join(rng.choice(TAGS, length, replace=False)) or None for length in rng.integers(0, 4, count)]
    price = np.exp(3.2 + 0.6 * traits.quality + rng.normal(0, 0.4, count)).round(2)
    return pa.table(
        {
            "item_id": [f"item-{num + 1:04}" for num in range(count)],
            "title": titles,
            "department": _with_nulls(rng, departments, 0.03),
            "tags": pa.array(tags, pa.string()),
            "price": _with_nulls(rng, price, 0.05),
        }
    )


def _with_nulls(rng: np.random.Generator, values: np.ndarray, share: float) -> pa.Array:
    return pa.array(values, mask=rng.random(len(values)) < share)
