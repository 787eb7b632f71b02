"""Raw files to `processed/`: read, filter, split, build histories, fit the workflow, write balanced parts."""
