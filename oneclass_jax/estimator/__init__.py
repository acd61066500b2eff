"""The scikit-learn API."""

from oneclass_jax.estimator.detector import Detector, fit_together

__all__ = ["Detector", "fit_together"]
