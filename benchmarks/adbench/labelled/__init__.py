"""The benchmark with a few labelled anomalies, which `--labelled-anomalies` selects."""
