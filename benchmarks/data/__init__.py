"""Benchmark data: the catalog, downloads, loading, splits and synthetic tables."""
