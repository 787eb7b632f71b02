"""The latest A/B test in a server's database."""

from contextlib import closing
from typing import Any

import numpy as np

from tiercel.errors import InputError
from tiercel.experiment.verdict import Rate, compared, split_check, users_needed
from tiercel.formats.databases.connecting import connect
from tiercel.formats.databases.interface import Database

ARMS = "control", "challenger"
_LATEST = "SELECT test, share FROM impressions WHERE test IS NOT NULL ORDER BY tiercel_sequence DESC LIMIT 1"
_LISTS = "SELECT request_id, arm, user_id, bundle FROM impressions WHERE rank = 1 AND test = ? AND share = ?"
_LED_TO = f"""SELECT arm, shown.user_id, {{kind}}, count(DISTINCT shown.request_id)
    FROM ({_LISTS}) AS shown JOIN events ON events.request_id = shown.request_id WHERE {{condition}} GROUP BY 1, 2, 3"""


def experiment_results(address: str) -> dict[str, Any]:
    """A list counts as chosen if a positive event names its `request_id`."""
    with closing(connect(address)) as database, database.explaining("read", "Give the database of `tiercel serve`"):
        if not (latest := database.execute(_LATEST) if "impressions" in database.tables() else []):
            raise InputError(
                f"{database.name} has no list of an A/B test. Start one with `tiercel serve --challenger`."
            )
        test = list(latest[0])
        lists, rates = _rates(database, test)
        bundles = database.execute(f"SELECT DISTINCT arm, bundle FROM ({_LISTS}) AS shown ORDER BY 2", test)
    chosen = rates.pop(None)
    control, challenger = (len(lists[arm]) for arm in ARMS)
    split, lead, warnings = split_check(control, challenger, test[1]), compared(*chosen), []
    if not split["as_set"]:
        warnings.append(
            f"The challenger has {split['observed']:.1%} of the users, and not {split['share']:.1%}, so there is "
            "no verdict. Check that every server has the same options, and records its lists."
        )
    if not any(own.value for own in chosen):
        warnings.append("No positive event names one of these lists. Send each list's `request_id` with its events.")
    verdict = lead["verdict"] if split["as_set"] else "unclear"
    arms = {
        arm: {
            "bundles": [bundle for own, bundle in bundles if own == arm],
            "users": len(lists[arm]),
            "lists": sum(lists[arm].values()),
            "chosen": chosen[place].figures(),
            "types": {name: own[place].figures() for name, own in rates.items()},
        }
        for place, arm in enumerate(ARMS)
    }
    return {
        "test": test[0],
        "verdict": verdict,
        "arms": arms,
        "chosen": lead | {"verdict": verdict},
        "types": {name: compared(*own) for name, own in rates.items()},
        "split": split,
        "more_users_needed": users_needed(*chosen) if verdict == "unclear" and split["as_set"] else None,
        "warnings": warnings,
    }


def _rates(database: Database, test: list[Any]) -> tuple[dict[str, dict[str, int]], dict[str | None, list[Rate]]]:
    """Each arm's lists by user, and the arms' rates by event type. Under None are those of chosen lists."""
    lists: dict[str, dict[str, int]] = {arm: {} for arm in ARMS}
    for arm, user, count in database.execute(
        f"SELECT arm, user_id, count(*) FROM ({_LISTS}) AS shown GROUP BY 1, 2", test
    ):
        lists[arm][user] = count
    found = database.execute(_LED_TO.format(kind="CAST(NULL AS TEXT)", condition="tiercel_liked = 1"), test)
    found += database.execute(_LED_TO.format(kind="tiercel_type", condition="tiercel_type IS NOT NULL"), test)
    outcomes = {(arm, user, kind): count for arm, user, kind, count in found}

    def rate(arm: str, kind: str | None) -> Rate:
        own = np.array([outcomes.get((arm, user, kind), 0) for user in lists[arm]])
        return Rate.of(own, np.array(list(lists[arm].values())))

    kinds = [None, *sorted({kind for _, _, kind in outcomes if kind is not None})]
    return lists, {kind: [rate(arm, kind) for arm in ARMS] for kind in kinds}
