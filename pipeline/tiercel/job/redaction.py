"""Keeps credentials in URLs out of messages, manifests and bundles."""

import json
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiercel.job.schema import Job

_USER_INFO = re.compile(r"(?<=://)[^\s/:@\"]*(?P<password>:[^\s@\"]*)?@")
_AZURE = ("abfs://", "abfss://", "wasb://", "wasbs://", "az://")
_QUERY = re.compile(r"(://[^\s?\"]*)\?[^\s\"]*=[^\s\"]*")


def redact(text: str) -> str:
    """Drop the user, password and query of every URL in the text."""
    return _QUERY.sub(r"\1", _USER_INFO.sub(_container, text))


def _container(user: re.Match[str]) -> str:
    """Azure writes `container@account`, and the container is part of the address."""
    is_container = user.string.endswith(_AZURE, 0, user.start()) and not user["password"]
    return user[0] if is_container else ""


def public_job(job: "Job") -> dict[str, Any]:
    """The job as plain values that are safe to store and to show."""
    return json.loads(redact(job.model_dump_json()))
