"""Exact lookup tables for MLPs with a scalar input.

Without patches a token is a scalar, and linear layers with LeakyReLU between them are piecewise
linear in it. At width C, a lookup costs O(C) operations where the layers cost O(C^2). Matrix
products already run near a CPU's peak rate, so avoiding them is the only available speedup.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from oneclass_jax.layers import Affine

NEGATIVE_SLOPE = 0.2
_KNOT_COUNT_MULTIPLE = 256


@jax.custom_jvp
def leaky_relu(x: Array) -> Array:
    """Return `x` where it is positive, and `NEGATIVE_SLOPE * x` elsewhere."""
    return jnp.maximum(x, NEGATIVE_SLOPE * x)


@leaky_relu.defjvp
def _compute_leaky_relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The output has the sign of the input, and the next layer's gradient stores it anyway.
    output = leaky_relu(*primals)
    return output, jnp.where(output > 0, tangents[0], NEGATIVE_SLOPE * tangents[0])


class LinearSegments(NamedTuple):
    """The slope and intercept of each segment and output of a piecewise linear function."""

    slopes: Float[Array | np.ndarray, "segments outputs"]
    intercepts: Float[Array | np.ndarray, "segments outputs"]

    def __call__(
        self, indices: Int[Array, "..."], x: Float[Array, "... 1"]
    ) -> Float[Array, "... outputs"]:
        """Evaluate each entry of `x` on the segment that `indices` gives for it."""
        slopes, intercepts = (
            jnp.asarray(table).at[indices].get(mode="promise_in_bounds") for table in self
        )
        return x * slopes + intercepts

    def compose(self, layer: Affine) -> "LinearSegments":
        """Return the segments of this function followed by `layer`."""
        kernel, bias = layer
        return LinearSegments(self.slopes @ kernel, self.intercepts @ kernel + bias[None])


class PiecewiseLinear(NamedTuple):
    """A vector-valued function of a scalar that is linear between sorted knots."""

    knots: Float[Array | np.ndarray, " segments-1"]
    segments: LinearSegments

    def find_segments(self, x: Float[Array, "... 1"]) -> Int[Array, "..."]:
        """Return the segment index of each entry of `x`: the number of knots below it."""
        return jnp.searchsorted(lax.stop_gradient(self.knots), x[..., 0], method="scan_unrolled")

    def __call__(self, x: Float[Array, "... 1"]) -> Float[Array, "... outputs"]:
        """Evaluate the function at each entry of `x`."""
        return self.segments(self.find_segments(x), x)


def tabulate_two_layers(first: Affine, second: Affine) -> PiecewiseLinear:
    """Tabulate `second(leaky_relu(first(x)))`, where `first` has one input.

    The result is differentiable in both layers, and cheap enough to rebuild at every training step.
    """
    (weights,), biases = first
    kernel, bias = second
    knots = lax.stop_gradient(-biases / weights)
    order = jnp.argsort(knots)
    is_decreasing = jnp.signbit(weights)
    # Starting from x = -inf, each knot switches the activation slope of one hidden unit.
    initial_gains = jnp.where(is_decreasing, 1, NEGATIVE_SLOPE).astype(kernel.dtype)
    gain_steps = jnp.where(is_decreasing, NEGATIVE_SLOPE - 1, 1 - NEGATIVE_SLOPE)

    def build_table(coefficients: Array) -> Array:
        increments = ((gain_steps.astype(kernel.dtype) * coefficients)[:, None] * kernel)[order]
        first_segment = (initial_gains * coefficients)[None] @ kernel
        return jnp.cumsum(jnp.concatenate([first_segment, increments]), axis=0)

    segments = LinearSegments(build_table(weights), build_table(biases) + bias[None])
    return PiecewiseLinear(knots[order], segments)


def tabulate_layers(layers: Sequence[Affine]) -> PiecewiseLinear:
    """Tabulate an MLP with LeakyReLU activations, on the host in float64.

    Args:
        layers: Any number of layers, of which the first has one input.

    Returns:
        The table, in the dtype of `layers`. The knot count depends on the weights, so it is padded
        to a multiple of 256 to limit recompilation.
    """
    first, *remaining = jax.tree.map(lambda array: np.asarray(array, np.float64), list(layers))
    knots, segments = np.empty(0), LinearSegments(first.kernel, first.bias[None])
    for layer in remaining:
        edges = np.concatenate([[-np.inf], knots, [np.inf]])[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            roots = -segments.intercepts / segments.slopes
        refined_knots = np.union1d(knots, roots[(edges[:-1] < roots) & (roots < edges[1:])])
        midpoints = _compute_midpoints(refined_knots)
        slopes, intercepts = (table[np.searchsorted(knots, midpoints)] for table in segments)
        gains = np.where(midpoints[:, None] * slopes + intercepts < 0, NEGATIVE_SLOPE, 1)
        knots = refined_knots
        segments = LinearSegments(gains * slopes, gains * intercepts).compose(layer)
    padding_count = -len(knots) % _KNOT_COUNT_MULTIPLE
    padded = PiecewiseLinear(
        np.pad(knots, (0, padding_count), constant_values=np.inf),
        LinearSegments(*(np.pad(table, ((0, padding_count), (0, 0))) for table in segments)),
    )
    return jax.tree.map(lambda array: array.astype(layers[0].kernel.dtype), padded)


def _compute_midpoints(knots: np.ndarray) -> np.ndarray:
    """Return an interior point of each segment, including the two unbounded ones."""
    bound = 1 + 2 * np.abs(knots).max(initial=0)
    edges = np.concatenate([[-bound], knots, [bound]])
    return (edges[:-1] + edges[1:]) / 2
