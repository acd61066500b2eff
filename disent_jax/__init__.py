"""Disent-AD: one-class anomaly detection by disentangling a table's columns."""

from disent_jax.columns import ColumnDisent
from disent_jax.config import DisentConfig
from disent_jax.default import EmbeddedDisent, EmbeddedNetwork
from disent_jax.estimator import DisentAD
from disent_jax.network import DisentNetwork, DisentOutput
from disent_jax.paper import PaperDisent

__all__ = [
    "ColumnDisent",
    "DisentAD",
    "DisentConfig",
    "DisentNetwork",
    "DisentOutput",
    "EmbeddedDisent",
    "EmbeddedNetwork",
    "PaperDisent",
]
