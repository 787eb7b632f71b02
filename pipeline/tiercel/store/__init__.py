"""The run folder, its manifests, and outputs that are swapped in whole."""
