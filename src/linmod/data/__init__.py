"""Sources of row blocks: memory, files and Dask."""
