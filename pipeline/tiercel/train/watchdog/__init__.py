"""Ends a job that has stalled, and says where."""
