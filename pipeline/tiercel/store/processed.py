"""The layout of `processed/`, where preprocessing and training meet, and the checks that it can be trusted."""

from pathlib import Path
from typing import Any

from tiercel.errors import InputError
from tiercel.job.schema import Job
from tiercel.store.manifest import MANIFEST, fast_checksums, is_altered, make_key, read_manifest

KIND = "processed"
VERSION = 2  # `migrations/` turns the older format into this one.
REVISION = 2  # Raised when the same job and inputs come to give other rows.
SPLITS = ("train", "valid", "test")

# Bookkeeping columns, which no Merlin schema lists.
ID, TITLE, TRUTH, REPEAT = "_id", "_title", "_truth", "_repeat"
# With kinds or weights: whether a row's weight is above 0, that weight, and the largest of its user on its item.
LIKED, WEIGHT, PAIR_WEIGHT = "_liked", "_weight", "_pair_weight"
# For a ranker; the item only for one without a label. An event that lists are not judged by has the item_num -1.
USER_NUM, ITEM_NUM = "_user_num", "_item_num"
SESSION = "_session"  # a hash of its id, or 0
# By the label's place in the job, if it has nulls or the job has sample weights: how much the row counts for it.
LABEL_WEIGHT = "_label_weight_{}"

REMEDY = "Run `tiercel preprocess` first, or `tiercel run`, with the same --run-dir and --set."


class Processed:
    """Encoded events and the tables that go with them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.workflow = root / "workflow"
        self.encoding = root / "encoding"
        self.items = root / "items.parquet"
        self.todays_items = root / "items-today.parquet"  # for a dated table, whose `items` are as training ended
        self.users = root / "users.parquet"
        self.attributes = root / "attributes.parquet"  # the items' raw columns that rules can test
        self.baskets = root / "baskets.parquet"  # each session's split and distinct items

    @property
    def refit(self) -> "Processed":
        """The same files, fitted on all events. It has no manifest, queries or baskets of its own."""
        return Processed(self.root / "refit")

    def split(self, name: str) -> Path:
        """The folder of a split's parts."""
        return self.root / name

    def queries(self, split: str) -> Path:
        """The users who are judged in a split, as they were before it."""
        return self.root / f"queries-{split}.parquet"

    def manifest(self) -> dict[str, Any] | None:
        """None if it is absent or damaged. The files are not checked."""
        return read_manifest(self.root, KIND, VERSION)

    def known_items(self, split: str) -> int | None:
        """How many items training may use, or a held-out split's lists may hold. None means all of them.

        They are the first so many of `items`: those in the item table or in an earlier split. That any other item
        exists at all is known only from the events to be predicted.
        """
        return (self.manifest() or {}).get("known_items", {}).get(split)

    def verified_manifest(self, job: Job) -> dict[str, Any]:
        """The manifest, for training. Raises InputError unless the folder is whole and made for this job's data."""
        manifest = self.manifest()
        if manifest is None and not self.encoding.exists():
            raise InputError(f"There is no processed data in {self.root}. {REMEDY}")
        if manifest and not is_altered(manifest) and manifest["job_key"] != make_key(job.data_settings()):
            raise InputError(f"{self.root} was made from other data settings than this job has. {REMEDY}")
        damage = self.damage()
        if damage or manifest is None:
            raise InputError(f"{self.root} is damaged: {damage}. {REMEDY}")
        return manifest

    def damage(self) -> str | None:
        """The first thing found wrong with the folder, or None. Reads every file."""
        manifest = self.manifest()
        if manifest is None or is_altered(manifest) or not isinstance(manifest.get("checksums"), dict):
            return f"{MANIFEST} is missing or is not as it was written"
        found = fast_checksums(self.root)
        for name, checksum in manifest["checksums"].items():
            if found.get(name) != checksum:
                return f"{name} does not match its checksum" if name in found else f"{name} is missing"
        return None


def part_name(number: int) -> str:
    """The file name of a split's part, counted from 0."""
    return f"part-{number:05}.parquet"
