"""Comparison of each column of new rows with a summary of the training rows."""

from oneclass_jax.drift.monitor import DriftMonitor, format_drift_notice, measure_drift
from oneclass_jax.drift.profile import Profile, derive_profiles, update_profiles

__all__ = [
    "DriftMonitor",
    "Profile",
    "derive_profiles",
    "format_drift_notice",
    "measure_drift",
    "update_profiles",
]
