"""Embedding of columns as a bounded number of tokens, since attention is quadratic in that number.

Columns are assigned to tokens round-robin. Adjacent columns tend to be correlated, and this keeps
one visible while the token of the other is masked.
"""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Shaped

from oneclass_jax.parameters import ParamSpec, ParamSpecs, declare_params
from oneclass_jax.training.step import Params

Tokens = Float[Array, "width tokens rows"]


def get_token_columns(n_columns: int, max_tokens: int | None) -> list[range]:
    """Return the column indices of each token. `max_tokens=None` gives one token per column."""
    n_tokens = min(n_columns, max_tokens or n_columns)
    return [range(token, n_columns, n_tokens) for token in range(n_tokens)]


def group_columns(
    rows: Float[Array, "rows columns"], max_tokens: int | None
) -> Float[Array, "rows tokens group_size"]:
    """Group the columns of `rows` into at most `max_tokens` tokens, zero-padded to equal size.

    >>> group_columns(jnp.array([[1, 2, 3, 4, 5]]), max_tokens=2).tolist()
    [[[1, 3, 5], [2, 4, 0]]]
    """
    n_columns = rows.shape[1]
    n_tokens = len(get_token_columns(n_columns, max_tokens))
    padded = jnp.pad(rows, ((0, 0), (0, -n_columns % n_tokens)))
    return padded.reshape(len(rows), -1, n_tokens).swapaxes(1, 2)


def expand_to_columns(
    values: Shaped[Array, "... tokens"], n_columns: int
) -> Shaped[Array, "... columns"]:
    """Return, for each of `n_columns` columns, the entry of `values` that belongs to its token."""
    return jnp.tile(values, -(-n_columns // values.shape[-1]))[..., :n_columns]


def build_tokenizer_specs(width: int, n_tokens: int, n_columns: int) -> ParamSpecs:
    """Return the parameters that embed `n_columns` columns as `n_tokens` tokens of `width`."""
    group_size = -(-n_columns // n_tokens)
    return {
        "kernel": ParamSpec((width, n_tokens, group_size), fan_in=width * group_size),
        "bias": ParamSpec((width, n_tokens), fan_in=width),
    }


def embed_tokens(params: Params, rows: Float[Array, "rows columns"]) -> Tokens:
    """Return the embedding `x_i * w_i + b_i` of each column, summed over a token's columns."""
    groups = group_columns(rows, params["bias"].shape[1])
    return jnp.einsum("wts,rts->wtr", params["kernel"], groups) + params["bias"][:, :, None]


class Tokenizer(nn.Module):
    """`embed_tokens` as a Flax module with one token per column.

    Attributes:
        width: Embedding size.
    """

    width: int

    @nn.compact
    def __call__(self, rows: Float[Array, "rows columns"]) -> Tokens:
        """Return the token embeddings of `rows`, shape `(width, n_columns, n_rows)`."""
        n_columns = rows.shape[1]
        specs = build_tokenizer_specs(self.width, n_columns, n_columns)
        return embed_tokens(declare_params(self, specs), rows)
