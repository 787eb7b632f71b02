"""Vocabulary look-up, list padding and scaling on Arrow arrays: the one code that training and serving share."""

from tiercel import safe_parquet  # noqa: F401
