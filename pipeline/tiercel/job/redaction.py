"""Keeps credentials in URLs out of messages, manifests and bundles."""

import json
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiercel.job.schema import Job

_USER_INFO = re.compile(r"(?<=://)[^\s/:@\"]*(:[^\s@\"]*)?@")
_QUERY = re.compile(r"(://[^\s?\"]*)\?[^\s\"]*=[^\s\"]*")


def redact(text: str) -> str:
    """Drop the user, password and query of every URL in the text."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


def public_job(job: "Job") -> dict[str, Any]:
    return json.loads(redact(job.model_dump_json()))
