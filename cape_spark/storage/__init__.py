"""Paths, bundles, Parquet and each node's cache."""
