"""Dense layers with PyTorch's initialization, which both papers' learning rates assume."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float


def build_uniform_initializer(fan_in: int) -> Callable[[Array, Sequence[int]], Array]:
    """Return an initializer `(key, shape) -> array` that is uniform in +-1/sqrt(`fan_in`)."""
    bound = fan_in**-0.5
    return lambda key, shape: jax.random.uniform(key, shape, jnp.float32, -bound, bound)


class Layer(Protocol):
    """A callable pytree that contains its own weights."""

    def __call__(self, x: Array, /) -> Any:
        """Apply the layer along the last axis of `x`."""


class Affine(NamedTuple):
    """`x @ kernel + bias`, as a pytree that can be composed with other affine maps."""

    kernel: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        """Map `x` of shape `(..., n_inputs)` to shape `(..., n_outputs)`."""
        flat = x.reshape(-1, x.shape[-1]) @ self.kernel + self.bias[None]
        return flat.reshape(*x.shape[:-1], -1)

    def apply_feature_major(self, x: Float[Array, "inputs ..."]) -> Float[Array, "outputs ..."]:
        """Apply the map along the first axis of `x` instead of the last."""
        flat = self.kernel.T @ x.reshape(len(x), -1) + self.bias[:, None]
        return flat.reshape(-1, *x.shape[1:])

    def compose(self, outer: "Affine") -> "Affine":
        """Return the affine map `x -> outer(self(x))`."""
        return Affine(self.kernel @ outer.kernel, self.bias @ outer.kernel + outer.bias)


class _Dense(nn.Module):
    """The parameters of one dense layer; calling it returns them as an `Affine`."""

    n_inputs: int
    n_outputs: int

    @nn.compact
    def __call__(self) -> Affine:
        initializer = build_uniform_initializer(self.n_inputs)
        kernel = self.param("kernel", initializer, (self.n_inputs, self.n_outputs))
        return Affine(kernel, self.param("bias", initializer, (self.n_outputs,)))


def build_dense(name: str, n_inputs: int, n_outputs: int) -> Affine:
    """Declare a dense layer `name` in the enclosing compact module and return its weights."""
    return _Dense(n_inputs, n_outputs, name=name)()


class MLP(nn.Module):
    """Linear layers of the given widths, with ReLU between them."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        """Map `x` of shape `(..., n_inputs)` to shape `(..., widths[-1])`."""
        for depth, width in enumerate(self.widths):
            x = build_dense(f"layer{depth}", x.shape[-1], width)(nn.relu(x) if depth else x)
        return x


def apply_params(module: nn.Module, params: Any, *arguments: Any, **options: Any) -> Any:
    """Call `module`, whose only variables are `params`, with `arguments` and `options`."""
    return module.apply({"params": params}, *arguments, **options)


def init_params(module: nn.Module, key: Array, rows: Array, *arguments: Any) -> Any:
    """Return initial parameters for `module(rows, *arguments)`, in the dtype of `rows`."""
    params = module.init(key, rows, *arguments)["params"]
    return jax.tree.map(lambda leaf: leaf.astype(rows.dtype), params)
