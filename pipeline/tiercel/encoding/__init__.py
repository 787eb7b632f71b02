"""Vocabulary look-up, list padding and scaling on Arrow arrays: the one code that training and serving share."""

import pyarrow_hotfix  # noqa: F401 - CVE-2023-47248: bundles and parts are Parquet too
