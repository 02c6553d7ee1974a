"""The feature store. No other package knows that it is zarr."""
