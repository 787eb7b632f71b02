"""Recommending, scoring and judging from file to file."""
