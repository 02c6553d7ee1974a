"""The feature store: features, records and parses in one zarr group."""
