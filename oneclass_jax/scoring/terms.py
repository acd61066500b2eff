"""The terms that anomaly scores are composed of."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from oneclass_jax.scoring.search import top_k

_LEARNED_DISTANCE_NEIGHBORS = 2
# Relative to the mean squared distance of the neighbors.
_RIDGE_PENALTY = 0.25
_RIDGE_ITERATIONS = 6
# It bounds the slope of the root, which would amplify rounding errors near 0.
_ROOT_SHIFT = 0.1


class Prediction(NamedTuple):
    """The location and scale of each value's predictive distribution."""

    mean: Array
    scale: Array


def apportion_norm(squares: Float[Array, "... columns"]) -> Float[Array, "... columns"]:
    """Split `sqrt(squares.sum(-1))` over the last axis in proportion to `squares`.

    >>> apportion_norm(jnp.array([1.0, 3.0])).tolist()
    [0.5, 1.5]
    """
    return squares / _compute_safe_sqrt(squares.sum(axis=-1, keepdims=True))


def compute_student_t_nll(
    values: Array, prediction: Prediction, degrees_of_freedom: float
) -> Array:
    """Return the elementwise negative log-density of Student's t, without its constant term."""
    errors = (values - prediction.mean) / prediction.scale
    log_kernel = jnp.log1p(errors**2 / degrees_of_freedom)
    return (degrees_of_freedom + 1) / 2 * log_kernel + jnp.log(prediction.scale)


def compute_learned_distance(
    offsets: Float[Array, "rows neighbors columns"], scales: Float[Array, "rows columns"]
) -> Float[Array, " rows"]:
    """Return the mean norm of each row's two shortest `offsets` after division by `scales`.

    >>> offsets = jnp.array([[[1.0, 0], [0, 20], [3, 0], [0, 40]]])
    >>> compute_learned_distance(offsets, scales=jnp.array([[1.0, 10]])).tolist()
    [1.5]
    """
    squares = ((offsets / scales[:, None]) ** 2).sum(axis=2)
    _, shortest = top_k(-squares, min(_LEARNED_DISTANCE_NEIGHBORS, offsets.shape[1]))
    return _compute_safe_sqrt(jnp.take_along_axis(squares, shortest, axis=1)).mean(axis=1)


def compute_root_distance(
    offsets: Float[Array, "rows neighbors columns"],
) -> Float[Array, "rows columns"]:
    """Return the roots of the absolute offsets to the neighbor with the smallest sum of them.

    Unlike the Euclidean distance, it counts a small difference from an exact match as large.

    >>> offsets = jnp.array([[[0.99, 0.99], [1.68, 0.0]]])
    >>> [round(float(x), 2) for x in compute_root_distance(offsets)[0]]
    [1.2, 0.0]
    """
    magnitudes = jnp.abs(offsets)
    # `sqrt(x + s**2) - s`, in a form that is exactly 0 in the padding.
    roots = magnitudes / (jnp.sqrt(magnitudes + _ROOT_SHIFT**2) + _ROOT_SHIFT)
    best = roots.sum(axis=2).argmin(axis=1)
    return jnp.take_along_axis(roots, best[:, None, None], axis=1, mode="promise_in_bounds")[:, 0]


def compute_ridge_residual(
    offsets: Float[Array, "rows neighbors columns"],
) -> Float[Array, "rows columns"]:
    """Return each row's distance from the best combination of its neighbors, split by column.

    That is the root of the minimum of `|w @ offsets|**2 + penalty * |w|**2` over weights `w` that
    sum to 1. It is small for a row between its neighbors, and large outside their convex hull.

    >>> between, outside = jnp.array([[-1.0], [1.0]]), jnp.array([[1.0], [1.0]])
    >>> [round(float(x), 2) for x in compute_ridge_residual(jnp.stack([between, outside]))[:, 0]]
    [0.35, 1.06]
    """
    mean_squares = (offsets**2).mean(axis=1)
    penalty = _RIDGE_PENALTY * mean_squares.sum(axis=1)
    gram = jnp.einsum("rnc,rmc->nmr", offsets, offsets) / jnp.maximum(penalty, 1e-20)[None, None]

    # Conjugate gradients on `(gram + I) w = 1`. The penalty bounds the condition number.
    def run_iteration(carry: Any, _: None) -> tuple[Any, None]:
        solution, residual, direction = carry
        product = (gram * direction[:, None]).sum(axis=0) + direction
        error = _compute_inner_product(residual, residual)
        step = error / _compute_inner_product(direction, product)
        solution, residual = solution + step * direction, residual - step * product
        direction = residual + _compute_inner_product(residual, residual) / error * direction
        return (solution, residual, direction), None

    ones = jnp.ones_like(gram[0])
    (solution, _, _), _ = lax.scan(run_iteration, (0 * ones, ones, ones), length=_RIDGE_ITERATIONS)
    weights = (solution / solution.sum(axis=0, keepdims=True)).T
    errors = (weights[:, :, None] * offsets).sum(axis=1)
    shrinkage = _RIDGE_PENALTY * (weights**2).sum(axis=1, keepdims=True)
    return apportion_norm(errors**2 + shrinkage * mean_squares)


def _compute_inner_product(left: Array, right: Array) -> Array:
    """Sum over the first axis. The offset keeps the iteration finite after it has converged."""
    return (left * right).sum(axis=0, keepdims=True) + 1e-12


def _compute_safe_sqrt(squares: Array) -> Array:
    """Return the square root, with a finite gradient at zero."""
    return jnp.sqrt(jnp.maximum(squares, 1e-30))
