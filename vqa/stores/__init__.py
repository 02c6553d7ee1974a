"""The file formats of feature stores and runs. No other package imports zarr."""
