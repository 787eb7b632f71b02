"""`tiercel experiment`."""
