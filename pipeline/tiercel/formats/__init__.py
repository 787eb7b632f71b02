"""Each file format, read as Arrow batches."""
