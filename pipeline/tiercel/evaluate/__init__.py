"""Metrics, kept as states that add up."""
