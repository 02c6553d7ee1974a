"""Extraction, which turns videos and annotation files into a feature store.

`plan` works out what the store lacks, and `job` computes it on a dask cluster (`cluster`) with
the feature extractors that `extractors.table` lists.
"""
