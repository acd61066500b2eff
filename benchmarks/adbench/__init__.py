"""Accuracy and cost of one-class detectors on ADBench. The manual is `docs/benchmark.md`."""
