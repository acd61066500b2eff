"""Latency, throughput and memory of the default estimators, measured in fresh processes."""
