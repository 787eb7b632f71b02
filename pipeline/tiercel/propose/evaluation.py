"""A split that leaves something to judge, and whether a repeated item should count."""

import numpy as np

from tiercel.job.schema import Split

ENOUGH_KNOWN_USERS = 0.25  # of the held-out events
_HELD_OUT = float(Split().valid) + float(Split().test)


def choose_split(times: np.ndarray | None, users: np.ndarray | None) -> tuple[str, str]:
    """`split.by`, and the doubt about it if there is one. `users` are codes, given only if there is retrieval."""
    if times is None:
        return "random", "or row_order, if oldest first"
    usable = np.isfinite(times) if users is None else np.isfinite(times) & (users >= 0)
    times = times[usable]
    if len(np.unique(times)) < 3:
        return "random", "there are too few different times to split by"
    if users is None:
        return "time", ""
    users = users[usable]
    is_late = times > np.quantile(times, 1 - _HELD_OUT)
    is_late = is_late if is_late.any() else times == times.max()
    known = np.isin(users[is_late], users[~is_late]).mean()
    if known >= ENOUGH_KNOWN_USERS:
        return "time", ""
    why = f"by time, {1 - known:.0%} of the held-out events would be of new users"
    firsts = np.full(users.max() + 1, np.inf)
    np.minimum.at(firsts, users, times)
    if (times > firsts[users]).mean() >= _HELD_OUT / 2:
        return "user_time", why
    if len(np.unique(users)) <= (1 - _HELD_OUT / 2) * len(users):
        return "random", f"{why}, and a user's events share one time"
    return "time", "few users have a second event, so there is little to learn about them or to judge"


def repeat_share(users: np.ndarray, items: np.ndarray, times: np.ndarray | None) -> float:
    """The share of events in which a user comes back to an item. A row that is logged twice is one event."""
    known = (users >= 0) & (items >= 0)
    pairs = users[known].astype(np.int64) * (items.max(initial=0) + 1) + items[known]
    events = len(pairs) if times is None else len(np.unique(pairs + 1j * np.nan_to_num(times[known])))
    return 1 - len(np.unique(pairs)) / events if events else 0.0
