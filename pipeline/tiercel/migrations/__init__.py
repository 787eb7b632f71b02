"""Older stored formats, turned into today's. No other code knows them."""
