"""Keeps credentials in URLs out of messages, manifests and bundles."""

import json
import re
from typing import TYPE_CHECKING, Any

from tiercel.job.paths import path_places

if TYPE_CHECKING:
    from tiercel.job.schema import Job

_USER_INFO = re.compile(r"(?<=://)[^\s/:@\"]*(?P<password>:[^\s@\"]*(@[^\s@\"/]*)*)?@")
_AZURE = ("abfs://", "abfss://", "wasb://", "wasbs://", "az://")
_QUERY = re.compile(r"(://[^\s?\"]*)\?[^\s\"]*=[^\s\"]*")


def redact(text: str) -> str:
    """Drop the user, password and query of every URL in the text."""
    return _QUERY.sub(r"\1", _USER_INFO.sub(_container, text))


def without_password(url: str) -> str:
    """A database's URL with its user and its options, but for the password."""
    url = _USER_INFO.sub(lambda user: user[0].removesuffix(f"{user['password']}@") + "@" * bool(user["password"]), url)
    return re.sub(r"(?<=[?&])password=[^&]*&?", "", url).rstrip("?&")


def _container(user: re.Match[str]) -> str:
    """Azure writes `container@account`, and the container is part of the address."""
    is_container = user.string.endswith(_AZURE, 0, user.start()) and not user["password"]
    return user[0] if is_container else ""


def public_job(job: "Job") -> dict[str, Any]:
    """The job as plain values that are safe to store and to show."""
    return without_credentials(job.model_dump(mode="json"))


def without_credentials(values: dict[str, Any]) -> dict[str, Any]:
    """A job's values. A URL that is no path of the job's, as in a condition or a query, loses only a password."""
    values = json.loads(json.dumps(values))
    for _, holder, key in path_places(values):
        holder[key] = redact(holder[key])
    return json.loads(_USER_INFO.sub(lambda user: "" if user["password"] else user[0], json.dumps(values)))
