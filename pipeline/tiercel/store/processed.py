"""The layout of `processed/`, where preprocessing and training meet, and the checks that it can be trusted."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tiercel import progress
from tiercel.errors import InputError
from tiercel.job.features import features_of
from tiercel.job.schema import Job
from tiercel.store.manifest import MANIFEST, fast_checksums, is_altered, make_key, read_json_object, read_manifest

KIND = "processed"
VERSION = 1
# Raised when the same job and inputs come to give other rows. The first release wrote none.
REVISION = 2
SPLITS = ("train", "valid", "test")
PERIODS = 400

# Bookkeeping columns, which no Merlin schema lists.
ID, TITLE, SEEN, TRUTH, REPEAT = "_id", "_title", "_seen", "_truth", "_repeat"
# With kinds or weights: whether a row's weight is above 0, that weight, and the largest of its user on its item.
LIKED, WEIGHT, PAIR_WEIGHT = "_liked", "_weight", "_pair_weight"
# For a ranker without a label. An event that lists are not judged by has the item_num -1.
USER_NUM, ITEM_NUM = "_user_num", "_item_num"

REMEDY = "Run `tiercel preprocess` first, or `tiercel run`, with the same --run-dir and --set."
LEAK = "was written by an earlier Tiercel, which took features of users and items from held-out events"


class Processed:
    """Encoded events and the tables that go with them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.workflow = root / "workflow"
        self.encoding = root / "encoding"
        self.items = root / "items.parquet"
        self.users = root / "users.parquet"
        self.popularity = root / "popularity.parquet"
        self.attributes = root / "attributes.parquet"  # the items' raw columns that rules can test
        self.baskets = root / "baskets.parquet"  # each session's split and distinct items

    @property
    def refit(self) -> "Processed":
        """The same files, fitted on all events. It has no manifest, queries, baskets or popularity of its own."""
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
        damage = self.damage(job)
        if damage or manifest is None:
            raise InputError(f"{self.root} is damaged: {damage}. {REMEDY}")
        if may_leak(manifest, job):
            progress.say(f"warning: {self.root} {LEAK}, so the metrics may be too high. {REMEDY}")
        return manifest

    def damage(self, job: Job) -> str | None:
        """The first thing found wrong with the folder that was made for `job`, or None. Reads every file."""
        manifest = self.manifest()
        if manifest is None or is_altered(manifest):
            return f"{MANIFEST} is missing or is not as it was written"
        if not isinstance(manifest.get("checksums"), dict):
            return next(self._unreadable_files(manifest, job), None)
        found = fast_checksums(self.root)
        for name, checksum in manifest["checksums"].items():
            if found.get(name) != checksum:
                return f"{name} does not match its checksum" if name in found else f"{name} is missing"
        return None

    def _unreadable_files(self, manifest: Mapping[str, Any], job: Job) -> Iterator[str]:
        """The first release wrote no checksums. Files that are missing or cut short can still be found."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        for path, rows in self._expected_files(manifest, job):
            try:
                if path.suffix == ".parquet":
                    found = pq.read_metadata(path).num_rows
                    is_whole = rows in (None, found)
                else:
                    is_whole = bool(read_json_object(path))
            except (OSError, pa.ArrowException):
                is_whole = False
            if not is_whole:
                yield f"{path.relative_to(self.root)} is missing or cut short"

    def _expected_files(self, manifest: Mapping[str, Any], job: Job) -> Iterator[tuple[Path, int | None]]:
        """Each file that training reads, with its row count where the manifest has it."""
        for split, sizes in manifest["parts"].items():
            yield self.split(split) / ".merlin/schema.json", None
            yield from ((self.split(split) / part_name(number), rows) for number, rows in enumerate(sizes))
            if job.retrieval:
                yield self.popularity if split == "train" else self.queries(split), None
        if job.refit:
            yield self.refit.split("train") / ".merlin/schema.json", None
            yield from ((path, None) for path in self.refit.split("train").glob("*.parquet"))
        for view in (self, self.refit) if job.refit else (self,):
            yield from ((path, None) for path, table in ((view.users, job.users), (view.items, job.items)) if table)
            statistics = view.encoding / "statistics.json"
            yield statistics, None
            for number, _ in enumerate(read_json_object(statistics).get("vocabularies", ())):
                yield view.encoding / f"vocabulary-{number:05}.parquet", None


def part_name(number: int) -> str:
    """The file name of a split's part, counted from 0."""
    return f"part-{number:05}.parquet"


def content_key(manifest: Mapping[str, Any]) -> str:
    """Stands for the rows themselves, so that nothing trained on an earlier revision of them is taken up again."""
    return make_key(manifest["key"], manifest["revision"]) if "revision" in manifest else manifest["key"]


def may_leak(manifest: Mapping[str, Any], job: Job) -> bool:
    """Whether the first release wrote it, for retrieval with user or item features that are columns of the events."""
    if "revision" in manifest or job.retrieval is None:
        return False
    owners = {feature.table for feature in features_of(job) if feature.role == "feature"} - {"events"}
    return any(getattr(job, owner).path is None for owner in owners)
