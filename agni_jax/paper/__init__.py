"""AGNI as published."""
