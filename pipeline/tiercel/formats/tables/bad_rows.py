"""Rows that cannot be read."""

import json
from collections.abc import Iterable
from pathlib import Path

from tiercel.errors import InputError
from tiercel.formats.raw import BadRow


class BadRows:
    """Each is an error, but for up to `max_bad_rows`, which are counted and written aside."""

    def __init__(self, allowed: int, file: Path) -> None:
        self.count = 0
        self.file = file
        self._allowed = allowed

    def add(self, source: str, row_word: str, rows: Iterable[BadRow]) -> None:
        """Set these rows of the file `source` aside, or stop at the first that is one too many."""
        notes = []
        for row in sorted(rows):
            self.count += 1
            if self.count > self._allowed:
                more = f"That is more than the {self._allowed:,} that `max_bad_rows` allows"
                advice = more if self._allowed else "To skip some bad rows, set `max_bad_rows`"
                raise InputError(f"{source}, {row_word} {row.number:,}: {row.problem}. {advice}.")
            notes.append(json.dumps({"file": source, row_word: row.number, "problem": row.problem, "row": row.text}))
        if notes:
            with self.file.open("a", encoding="utf-8") as aside:
                aside.write("\n".join(notes) + "\n")
