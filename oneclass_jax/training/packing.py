"""Small parameter arrays packed into one vector, which the optimizer updates in one kernel."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

from oneclass_jax.training.step import Params

# For larger arrays, the copies that packing needs cost more than a kernel of their own.
_MAX_PACKED_SIZE = 1 << 15


@dataclass(frozen=True)
class Packing:
    """The layout of a parameter tree as `[packed vector, *large arrays]`.

    Attributes:
        structure: The structure of the tree.
        packed_shapes: For each leaf, its shape if it is packed and otherwise None.

    >>> params = {"a": np.ones((1, 2)), "b": np.zeros(())}
    >>> packing = Packing.from_params(params)
    >>> packing.pack(params), packing.unpack(packing.pack(params))["a"].shape
    ([array([1., 1., 0.])], (1, 2))
    """

    structure: PyTreeDef
    packed_shapes: tuple[tuple[int, ...] | None, ...]

    @classmethod
    def from_params(cls, params: Params) -> "Packing":
        """Return the layout that packs the small leaves with the dtype of the smallest."""
        leaves, structure = jax.tree.flatten(params)
        smallest = min(leaves, key=np.size)
        max_size = max(_MAX_PACKED_SIZE, smallest.size)
        shapes = (
            leaf.shape if leaf.size <= max_size and leaf.dtype == smallest.dtype else None
            for leaf in leaves
        )
        return cls(structure, tuple(shapes))

    def pack(self, params: Params) -> list[np.ndarray]:
        """Pack a tree of NumPy arrays."""
        pairs = list(zip(jax.tree.leaves(params), self.packed_shapes, strict=True))
        vector = np.concatenate([leaf.ravel() for leaf, shape in pairs if shape is not None])
        return [vector, *(leaf for leaf, shape in pairs if shape is None)]

    def unpack(self, packed: list[Any]) -> Params:
        """Invert `pack`, for NumPy or JAX arrays."""
        vector, large = packed[0], iter(packed[1:])
        sizes = [math.prod(shape) for shape in self.packed_shapes if shape is not None]
        split: Any = np.split if isinstance(vector, np.ndarray) else jnp.split
        small = iter(split(vector, np.cumsum(sizes)[:-1]))
        return self.structure.unflatten(
            next(large) if shape is None else next(small).reshape(shape)
            for shape in self.packed_shapes
        )
