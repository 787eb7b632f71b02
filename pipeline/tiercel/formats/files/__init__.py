"""The files behind a path or URL, and their bytes."""
