"""The settings of an AGNI network. The defaults are the paper's."""

import math
from dataclasses import dataclass
from typing import Literal

from oneclass_jax.validation import check_between, check_counts, check_heads, check_literals


@dataclass(frozen=True)
class AGNIConfig:
    """Layer sizes, the paper's variants, and the settings that the paper does not specify.

    `docs/methods.md` describes each.

    Raises:
        ValueError: If a setting is out of range, or `heads` does not divide `width`.
    """

    mask_ratio: float = 0.5
    n_neighbors: int = 3
    masking: Literal["attention", "random", "none"] = "attention"
    retrieval: Literal["attention", "embedding", "none"] = "attention"
    fusion: Literal["concat", "neighbor-mean", "mean"] = "concat"

    width: int = 24
    heads: int = 8
    layers: int = 6
    feedforward: int = 48
    hidden: int = 128
    latent: int = 64

    norm: Literal["post", "pre"] = "post"
    activation: Literal["relu", "gelu"] = "relu"
    dropout: float = 0.0
    class_token: bool = False
    neighbor_latents: Literal["unmasked", "masked"] = "unmasked"
    neighbor_gradients: bool = True
    own_neighbor: bool = False

    fused_attention: bool = True

    def __post_init__(self) -> None:
        check_literals(self)
        check_between(0, 1, mask_ratio=self.mask_ratio)
        check_between(0, 1, include_low=True, dropout=self.dropout)
        sizes = ("n_neighbors", "width", "heads", "layers", "feedforward", "hidden", "latent")
        check_counts(**{name: getattr(self, name) for name in sizes})
        check_heads(self.heads, self.width)

    def get_masked_count(self, n_tokens: int) -> int:
        """Return `floor(mask_ratio * n_tokens)`, with at least one token masked and one visible.

        >>> [AGNIConfig(mask_ratio=0.7).get_masked_count(n_tokens) for n_tokens in (1, 2, 90)]
        [0, 1, 63]
        """
        if self.masking == "none":
            return 0
        # 0.7 * 90 is 62.99999999999999 in floating point.
        return min(max(math.floor(round(self.mask_ratio * n_tokens, 9)), 1), n_tokens - 1)
