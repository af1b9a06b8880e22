"""Many independent trials, run on local processes or a Dask cluster, and saved to disk as they finish."""
