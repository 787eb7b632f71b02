"""A proposed job is held to what `tiercel check` asks, before it is printed."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tiercel.errors import InputError
from tiercel.formats.tables.headers import check_headers
from tiercel.job.document import read_document
from tiercel.job.implied import with_implied_keys
from tiercel.job.rules import broken_rules
from tiercel.job.schema import Job
from tiercel.propose.sections import Section


def checked_text(write: Callable[[], str], sections: Sequence[Section]) -> str:
    """What `write` gives, once each key that breaks a rule has been withdrawn from its section."""
    by_title = {section.title: section for section in sections}
    while True:
        job = _as_job(text := write(), sections)
        if (broken := next(broken_rules(job), None)) is None:
            check_headers(job)
            return text
        keys, problem = broken
        if len(keys) < 2 or keys[0] not in by_title or not by_title[str(keys[0])].withdraw(keys[1:], problem):
            raise InputError(f"No job follows from this data: {problem}. Write it by hand: see docs/job-file.md.")


def _as_job(text: str, sections: Sequence[Section]) -> Job:
    with tempfile.TemporaryDirectory(prefix="tiercel-init-") as folder:
        (path := Path(folder, "job.yaml")).write_text(text, "utf-8")
        values = read_document(path).values
    for section in (section for section in sections if section.table):  # The text has no credentials.
        own = values[section.title]
        own["database" if "database" in own else "path"] = section.table.path  # type: ignore[union-attr]
    return with_implied_keys(Job.model_validate(values))
