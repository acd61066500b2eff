"""Parameter trees declared as data, so they can be sampled and padded without compiling."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax import linen as nn
from jaxtyping import Array

Axis = int | tuple[int, ...]
"""The length of an axis, or the lengths of several axes that are flattened into one."""
ParamSpecs = Mapping[str, Any]
"""Nested dictionaries of `ParamSpec`, in the structure of the parameters."""


@dataclass(frozen=True)
class ParamSpec:
    """The shape and initial distribution of one parameter array.

    Attributes:
        axes: The array's axes.
        fan_in: Initial values are uniform in +-1/sqrt(fan_in). The default gives zeros.
    """

    axes: tuple[Axis, ...]
    fan_in: float = math.inf

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array."""
        return tuple(int(np.prod(axis)) for axis in self.axes)

    @property
    def unflattened_shape(self) -> tuple[int, ...]:
        """The shape with flattened axes separated."""
        return tuple(int(length) for axis in self.axes for length in np.atleast_1d(axis))


def build_dense_specs(inputs: Axis, outputs: Axis, *, zero: bool = False) -> ParamSpecs:
    """Return the kernel and bias of a dense layer, initialized as PyTorch does or to zero."""
    fan_in = math.inf if zero else int(np.prod(inputs))
    return {"kernel": ParamSpec((inputs, outputs), fan_in), "bias": ParamSpec((outputs,), fan_in)}


def sample_params(specs: ParamSpecs, sample_uniform: Callable[[int], Any]) -> Any:
    """Return initial parameters.

    Args:
        specs: The parameters to sample.
        sample_uniform: Returns that many values from [0, 1), as a NumPy or JAX array.
    """
    leaves, structure = jax.tree.flatten(specs)
    offsets = np.cumsum([0, *(math.prod(spec.shape) for spec in leaves)])
    values = 2 * sample_uniform(int(offsets[-1])) - 1
    arrays = [
        values[start:stop].reshape(spec.shape) * spec.fan_in**-0.5
        for spec, start, stop in zip(leaves, offsets, offsets[1:], strict=False)
    ]
    return jax.tree.unflatten(structure, arrays)


def declare_params(module: nn.Module, specs: ParamSpecs) -> dict[str, Any]:
    """Declare `specs` as the parameters of the compact `module`, and return their values."""

    def initialize(key: Array, subtree: ParamSpecs) -> Any:
        return sample_params(subtree, lambda count: jax.random.uniform(key, (count,), np.float32))

    return {
        name: module.param(name, lambda key, subtree=subtree: initialize(key, subtree))
        for name, subtree in specs.items()
    }


def resize_params(params: Any, source: ParamSpecs, target: ParamSpecs) -> Any:
    """Zero-pad or crop NumPy parameters from the `source` to the `target` shapes.

    Leading axes that the specs lack, such as one over ensemble members, are kept.

    >>> source, target = ({"bias": ParamSpec(((2, n_columns),))} for n_columns in (1, 2))
    >>> resize_params({"bias": np.array([7, 8])}, source, target)["bias"].tolist()
    [7, 0, 8, 0]
    """

    def resize(old: ParamSpec, new: ParamSpec, array: np.ndarray) -> np.ndarray:
        leading = array.shape[: array.ndim - len(old.axes)]
        old_shape, new_shape = old.unflattened_shape, new.unflattened_shape
        overlap: Any = (..., *map(slice, map(min, old_shape, new_shape)))
        resized = np.zeros(leading + new_shape, array.dtype)
        resized[overlap] = array.reshape(leading + old_shape)[overlap]
        return resized.reshape(leading + new.shape)

    return jax.tree.map(resize, source, target, params)
