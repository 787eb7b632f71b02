"""The layout of `processed/`, where preprocessing and training meet."""

from pathlib import Path
from typing import Any

from tiercel.store.manifest import read_manifest

KIND = "processed"
VERSION = 1
SPLITS = ("train", "valid", "test")
PERIODS = 400

# Bookkeeping columns, which no Merlin schema lists.
ID, TITLE, SEEN, TRUTH, REPEAT = "_id", "_title", "_seen", "_truth", "_repeat"


class Processed:
    """Encoded events and the tables that go with them. `refit` is the same, fitted on all events."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.workflow = root / "workflow"
        self.encoding = root / "encoding"
        self.items = root / "items.parquet"
        self.users = root / "users.parquet"
        self.popularity = root / "popularity.parquet"

    @property
    def refit(self) -> "Processed":
        return Processed(self.root / "refit")

    def split(self, name: str) -> Path:
        return self.root / name

    def queries(self, split: str) -> Path:
        return self.root / f"queries-{split}.parquet"

    def manifest(self) -> dict[str, Any] | None:
        return read_manifest(self.root, KIND, VERSION)
