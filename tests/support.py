"""Helpers for tests of more than one package."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

from oneclass_jax import Batch

REPOSITORY = Path(__file__).resolve().parents[1]


def sample_normal(*shape, seed=0):
    """Return standard normal samples of the given shape."""
    return np.random.default_rng(seed).normal(size=shape)


def sample_params(model, rows, seed=0, spread=0.5):
    """Return normally distributed parameters of the right shapes, without compiling `init`."""
    shapes = jax.eval_shape(model.init, jax.random.key(0), Batch(rows, np.ones(len(rows))))
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: rng.normal(0, spread, leaf.shape).astype(leaf.dtype), shapes)


def compute_relative_error(actual, expected):
    """Return the largest absolute error divided by the largest expected magnitude."""
    assert np.shape(actual) == np.shape(expected)
    return np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max()


def run_python(code, *arguments):
    """Run `code` in a fresh interpreter that can import the library and these tests."""
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=REPOSITORY,
        env={name: value for name, value in os.environ.items() if name != "XLA_FLAGS"},
        capture_output=True,
        text=True,
        timeout=300,
    )
