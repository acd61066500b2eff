"""Seeded generators of mixed tables without errors."""
