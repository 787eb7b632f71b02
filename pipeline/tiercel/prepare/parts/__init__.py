"""Step 4: balanced Parquet parts, and the tables beside them."""
