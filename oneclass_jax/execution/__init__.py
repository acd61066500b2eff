"""Devices, compiled functions and chunked evaluation."""
