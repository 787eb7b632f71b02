"""The rules that turn raw values into ids, numbers, times and lists."""

# Before pyarrow 14.0.1, reading a Parquet file can run its code (CVE-2023-47248). Every reader imports this package.
from tiercel import safe_parquet  # noqa: F401
