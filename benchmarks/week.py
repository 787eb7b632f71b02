"""A simulated shop that goes round the loop of docs/nightly.md, with that page's own job and script.

A visitor comes for one category, mostly not their usual one, and views an item of it. They then get three lists, and
click by category, quality and position. Every day brings new products.
"""

import argparse
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from serve import post, serving

PAGE = (Path(__file__).resolve().parents[1] / "docs/nightly.md").read_text()
USERS, CATEGORIES, ITEMS, NEW_A_DAY, LISTS = 1_000, 10, 400, 10, 3
START = pd.Timestamp("2024-03-01")
WAYS = {"nightly": (False, 0.0), "live": (True, 0.0), "exploring": (True, 0.05)}  # events at once; and --explore
BRIEFLY = "retrieval: {epochs: 3, signals: {sequence: false}}"


class Shop:
    """The same visitors come in the same order, whichever way it is run."""

    def __init__(self, days: int) -> None:
        self._visitors, self._clicks = np.random.default_rng(0), np.random.default_rng(1)
        self.quality = self._visitors.beta(1.5, 4, ITEMS + days * NEW_A_DAY)
        self.chosen: set[tuple[int, int]] = set()

    def catalogue(self, items: int) -> pd.DataFrame:
        return pd.DataFrame({"item_id": [f"i{n}" for n in range(items)], "category": np.arange(items) % CATEGORIES})

    def visits(self, count: int, day: int, days: int = 1) -> Iterator[tuple[int, int, pd.Timestamp]]:
        """A user, the item that they view first, and when. Nobody finds a new product unless it is shown."""
        for seconds in np.sort(self._visitors.integers(0, days * 86_400 - 60, count)):
            user, other = self._visitors.integers([USERS, CATEGORIES])
            own = np.arange(user % CATEGORIES if self._visitors.random() < 0.4 else other, ITEMS, CATEGORIES)
            item = self._visitors.choice(own, p=self.quality[own] / self.quality[own].sum())
            yield int(user), int(item), START + pd.Timedelta(days=day, seconds=int(seconds))

    def click(self, user: int, category: int, items: list[int]) -> int | None:
        for place, item in enumerate(items):
            appeal = self.quality[item] * (0.5 if item % CATEGORIES == category else 0.01) / np.log2(place + 2)
            if (user, item) not in self.chosen and self._clicks.random() < appeal:
                self.chosen.add((user, item))
                return item
        return None


def event(user: int, item: int, moment: pd.Timestamp, action: str, **more: str) -> dict[str, Any]:
    return {"user_id": f"u{user}", "item_id": f"i{item}", "time": str(moment), "action": action, **more}


def set_up(shop: Shop, folder: Path) -> None:
    folder.mkdir(parents=True)
    history, rng = [], np.random.default_rng(2)
    for user, item, moment in shop.visits(3_000, -30, 30):
        history.append(event(user, item, moment, "view"))
        for step in range(LISTS):
            browsed = rng.choice(np.arange(item % CATEGORIES, ITEMS, CATEGORIES), 10, replace=False).tolist()
            if (clicked := shop.click(user, item % CATEGORIES, browsed)) is not None:
                history.append(event(user, clicked, moment + pd.Timedelta(seconds=step + 1), "click"))
    with closing(sqlite3.connect(folder / "live.db")) as database:
        pd.DataFrame(history).to_sql("history", database, index=False)
    shop.catalogue(ITEMS).to_csv(folder / "catalogue.csv", index=False)
    job, script = (re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[0] for language in ("yaml", "bash"))
    (folder / "job.yaml").write_text(re.sub(r"retrieval: .*", BRIEFLY, job))
    (folder / "cycle.sh").write_text(script)


def night(folder: Path, day: int) -> int:
    """The script's exit status, which may be that of a new model that was worse."""
    environment = os.environ | {"NOW": f"{START + pd.Timedelta(days=day)} UTC"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    with (folder / "cycles.log").open("a") as log:
        done = subprocess.run(["bash", folder / "cycle.sh"], env=environment, stdout=log, stderr=log, check=False)
    if done.returncode not in (0, 3):
        raise SystemExit(f"The night ended with {done.returncode}:\n{(folder / 'cycles.log').read_text()[-3000:]}")
    return done.returncode


def run(way: str, folder: Path, days: int, visits: int) -> str:
    shop, (at_once, explore), clicks, refused = Shop(days), WAYS[way], [], 0
    set_up(shop, folder)
    night(folder, 0)
    options = f"--database={folder}/live.db", f"--challenger={folder}/challenger", "--share=0.5", f"--explore={explore}"
    with serving(folder / "live", *options) as connection:
        for day in range(days):
            catalogue, waiting = shop.catalogue(ITEMS + (day + 1) * NEW_A_DAY), []
            catalogue.to_csv(folder / "catalogue.csv", index=False)
            post(connection, "/items", {"items": catalogue[-NEW_A_DAY:].to_dict("records")})
            for user, item, moment in shop.visits(visits, day):
                waiting.append(event(user, item, moment, "view"))
                for step in range(LISTS):
                    if at_once and waiting:
                        post(connection, "/events", {"events": [waiting.pop()]})
                    answer = post(connection, "/recommend", {"user_id": f"u{user}"})
                    clicks.append(
                        shop.click(user, item % CATEGORIES, [int(own["item_id"][1:]) for own in answer["items"]])
                    )
                    if clicks[-1] is not None:
                        then = moment + pd.Timedelta(seconds=step + 1)
                        waiting.append(event(user, clicks[-1], then, "click", request_id=answer["request_id"]))
                if at_once and waiting:
                    post(connection, "/events", {"events": [waiting.pop()]})
            post(connection, "/events", {"events": waiting})
            time.sleep(0.5)  # for the last impressions
            refused += night(folder, day + 1) > 0
            time.sleep(5)  # for the swaps
            connection.close()
    chosen = np.array([own is not None for own in clicks])
    margin = 1.96 * chosen.reshape(-1, LISTS).mean(axis=1).std() / np.sqrt(days * visits)
    new = {own for own in clicks if own is not None and own >= ITEMS}
    return (
        f"{chosen.mean():.1%} (± {margin:.1%}) of {len(clicks):,} lists were clicked; "
        f"{len(new)} of {days * NEW_A_DAY} new "
        f"products got a click; the gate refused {refused} of {days} models"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--visits", type=int, default=400, help="each day")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--folder", type=Path, help="where to keep the shops")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tiercel-bench-") as scratch:
        for way in options.ways:
            folder = (options.folder or Path(scratch)).resolve() / way
            print(f"{way}: {run(way, folder, options.days, options.visits)}", flush=True)


if __name__ == "__main__":
    main()
