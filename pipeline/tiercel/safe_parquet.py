"""Importing this closes CVE-2023-47248: before pyarrow 14.0.1, reading an untrusted Parquet file can run code."""

import pyarrow
from packaging.version import Version

if Version(pyarrow.__version__) < Version("14.0.1"):
    import pyarrow_hotfix  # noqa: F401
