"""Running stages and trials on a Dask cluster. Imported only when `scheduler` is set."""
