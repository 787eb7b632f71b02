"""Step 3: the NVTabular workflow that encodes the features."""
