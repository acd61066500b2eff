"""AGNI: attention-guided masking and neighbor-informed reconstruction for tables."""

# So that `agni --help` does not wait for JAX. Unlike `lazy from`, this still parses on the older
# Python of stock GPU images, where `make gpu` runs.
__lazy_modules__ = [
    "agni_jax.paper.config",
    "agni_jax.default.columns",
    "agni_jax.default.model",
    "agni_jax.estimator",
    "agni_jax.default.network",
    "agni_jax.paper.network",
    "agni_jax.paper.model",
    "agni_jax.paper.retrieval",
]

from agni_jax.default.columns import ColumnAGNI
from agni_jax.default.model import GuidedAGNI
from agni_jax.default.network import GuidedConfig, GuidedNetwork, GuidedOutput
from agni_jax.estimator import AGNI
from agni_jax.paper.config import AGNIConfig
from agni_jax.paper.model import PaperAGNI
from agni_jax.paper.network import AGNINetwork, AGNIOutput
from agni_jax.paper.retrieval import Memory

__all__ = [
    "AGNI",
    "AGNIConfig",
    "AGNINetwork",
    "AGNIOutput",
    "ColumnAGNI",
    "GuidedAGNI",
    "GuidedConfig",
    "GuidedNetwork",
    "GuidedOutput",
    "Memory",
    "PaperAGNI",
]
