"""Step 1: read, filter, join and split the events."""
