"""Measurements of accuracy, speed and memory. Each subpackage is run with `python -m`."""
