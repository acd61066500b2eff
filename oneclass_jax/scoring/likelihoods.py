"""The likelihood of each type of variable, and the evidence that its cell is an error.

A variable has up to `MAX_SLOTS` features. A category's are a one-hot class, under a softmax. A
number's are its value, under a mixture of Student's t, and whether it is missing.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from oneclass_jax.scoring.variables import MAX_SLOTS, VariableLayout

_COMPONENTS = 3
_DEGREES_OF_FREEDOM = 6
_MIN_SCALE = 0.02
# A wrong number is assumed to follow a Cauchy distribution of this scale.
_ERROR_SCALE = 1.5
_LOG_MISSING_ERROR_PROBABILITY = -2.0
# Symmetry would keep components that start alike from ever separating.
_INITIAL_MEANS = (0.0, -0.7, 0.7)
_INITIAL_MISSING_LOGIT = -4.0


class Likelihood(NamedTuple):
    """The evaluation of predictive distributions. Arrays have shape `(n_variables, n_rows)`.

    Attributes:
        log_probability: Of the observed value.
        log_error_probability: Of the observed value, if it is an error.
        expected: The most probable features, with a middle axis of `MAX_SLOTS`.
        scale: The width of a number's distribution; 1 for a category.
    """

    log_probability: Float[Array, "variables rows"]
    log_error_probability: Float[Array, "variables rows"]
    expected: Float[Array, "variables slots rows"]
    scale: Float[Array, "variables rows"]


def evaluate_likelihood(
    outputs: Float[Array, "variables slots rows"],
    values: Float[Array, "variables slots rows"],
    layout: VariableLayout,
) -> Likelihood:
    """Evaluate the distributions that a network's `outputs` describe at the observed `values`.

    Outputs of zero give a category its marginal distribution, and a number about a standard normal.
    """
    n_classes = jnp.asarray(layout.n_classes)
    category = _evaluate_category(outputs, values, n_classes, jnp.asarray(layout.log_marginals))
    number = _evaluate_number(outputs, values)
    return jax.tree.map(
        lambda a, b: jnp.where(jax.lax.broadcast_in_dim(n_classes > 0, a.shape, [0]), a, b),
        category,
        number,
    )


def _evaluate_category(
    outputs: Array, values: Array, n_classes: Array, log_marginals: Array
) -> Likelihood:
    is_class = (jnp.arange(MAX_SLOTS)[None] < n_classes[:, None])[:, :, None]
    logits = jnp.where(is_class, outputs + log_marginals[:, :, None], -1e4)
    log_probabilities = jax.nn.log_softmax(logits, axis=1)
    one_hot = values * is_class
    observed = (one_hot * log_probabilities).sum(axis=1)
    marginal = (one_hot * log_marginals[:, :, None]).sum(axis=1)
    return Likelihood(observed, marginal, jnp.exp(log_probabilities), jnp.ones_like(observed))


def _evaluate_number(outputs: Array, values: Array) -> Likelihood:
    value, is_missing = values[:, 0], values[:, 1] > 0.5
    logits, means, log_scales = jnp.split(outputs[:, : 3 * _COMPONENTS], 3, axis=1)
    means = means + jnp.array(_INITIAL_MEANS, means.dtype)[None, :, None] + outputs[:, -2:-1]
    scales = 0.8 * jnp.exp(jnp.minimum(log_scales, 5)) + _MIN_SCALE
    log_weights = jax.nn.log_softmax(logits, axis=1)
    log_densities = _compute_t_log_density(value[:, None] - means, scales, _DEGREES_OF_FREEDOM)
    log_density = jax.nn.logsumexp(log_weights + log_densities, axis=1)
    missing_logit = outputs[:, -1] + _INITIAL_MISSING_LOGIT
    log_probability = jnp.where(is_missing, missing_logit, log_density)
    log_probability -= jax.nn.softplus(missing_logit)
    log_error_probability = jnp.where(
        is_missing,
        _LOG_MISSING_ERROR_PROBABILITY,
        _compute_t_log_density(value, jnp.asarray(_ERROR_SCALE), 1),
    )

    is_heaviest = jax.nn.one_hot(logits.argmax(axis=1), _COMPONENTS, dtype=means.dtype, axis=1)
    features = [(is_heaviest * means).sum(axis=1), jax.nn.sigmoid(missing_logit)]
    expected = jnp.pad(jnp.stack(features, axis=1), ((0, 0), (0, MAX_SLOTS - 2), (0, 0)))
    scale = (jnp.exp(log_weights) * scales).sum(axis=1)
    return Likelihood(log_probability, log_error_probability, expected, scale)


def _compute_t_log_density(errors: Array, scale: Array, degrees_of_freedom: int) -> Array:
    half = degrees_of_freedom / 2
    constant = math.lgamma(half + 0.5) - math.lgamma(half) - math.log(2 * half * math.pi) / 2
    return constant - (half + 0.5) * jnp.log1p((errors / scale) ** 2 / (2 * half)) - jnp.log(scale)
