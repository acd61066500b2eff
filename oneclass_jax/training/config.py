"""Optimizer and training settings."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array

from oneclass_jax.validation import check_between, check_counts, check_literals

_WARMUP_FRACTION = 0.1


@dataclass(frozen=True)
class AdamW:
    """The settings of the AdamW optimizer.

    Attributes:
        learning_rate: The learning rate, or its peak if `anneal` is set.
        weight_decay: The decoupled weight decay.
        anneal: Whether the rate warms up linearly and then follows a cosine to zero.
    """

    learning_rate: float
    weight_decay: float = 0.0
    anneal: bool = False

    def __post_init__(self) -> None:
        check_literals(self)
        check_between(0, math.inf, learning_rate=self.learning_rate)
        check_between(0, math.inf, include_low=True, weight_decay=self.weight_decay)

    def build(self, total_steps: ArrayLike = 1) -> optax.GradientTransformation:
        """Return the optimizer. Unlike in Optax's schedules, `total_steps` may be traced."""

        def compute_annealed_rate(step: ArrayLike) -> Array:
            fraction = (jnp.asarray(step, jnp.float32) + 0.5) / total_steps
            return self.learning_rate * jnp.minimum(
                fraction / _WARMUP_FRACTION, jnp.cos(jnp.pi * fraction / 2) ** 2
            )

        rate = compute_annealed_rate if self.anneal else self.learning_rate
        return optax.adamw(rate, weight_decay=self.weight_decay)


@dataclass(frozen=True)
class Training:
    """The settings of a training run.

    Attributes:
        optimizer: The optimizer's settings.
        batch_size: The number of rows per step.
        epochs: The number of passes over the rows. It takes precedence over `steps`.
        steps: The number of steps, required if `epochs` is None.
    """

    optimizer: AdamW
    batch_size: int
    epochs: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        check_counts(batch_size=self.batch_size)
        if self.epochs is not None:
            check_counts(epochs=self.epochs)
        if self.epochs is None or self.steps is not None:
            check_counts(steps=self.steps)
