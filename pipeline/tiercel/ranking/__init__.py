"""The ordering of a user's candidates: one table of their features, one weighted sum, and one way to fit it."""
