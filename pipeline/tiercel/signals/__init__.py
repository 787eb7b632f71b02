"""Signals, the candidate sources: each brings items for a user, and features of any candidate. One file each."""
