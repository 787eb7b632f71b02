"""Where preprocessing runs: on threads, on a Dask cluster or on cuDF."""
