"""Extraction on dask: the client's side, and the worker's."""
