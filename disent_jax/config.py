"""The settings of a Disent-AD network. The defaults are the paper's, without patches."""

import math
from dataclasses import dataclass
from typing import Literal

from oneclass_jax.validation import check_between, check_counts, check_literals


@dataclass(frozen=True)
class DisentConfig:
    """Layer sizes and the paper's variants. `docs/methods.md` describes each.

    Raises:
        ValueError: If a setting is out of range, or `complement` is set and `heads` is not 1.
    """

    width: int = 128
    heads: int = 2
    complement: bool = False
    disentangling_weight: float = 1.0
    row_norm: Literal["none", "minmax", "standard"] = "none"

    patches: bool = False
    n_patches: int = 3
    patch_ratio: float = 0.5
    shuffle_seed: int | None = None

    def __post_init__(self) -> None:
        check_literals(self)
        check_counts(width=self.width, heads=self.heads)
        check_counts(2, n_patches=self.n_patches)
        check_between(0, math.inf, include_low=True, disentangling_weight=self.disentangling_weight)
        check_between(0, 1, include_low=True, patch_ratio=self.patch_ratio)
        if self.shuffle_seed is not None:
            check_counts(0, shuffle_seed=self.shuffle_seed)
        if self.complement and self.heads != 1:
            raise ValueError(f"complement=True requires heads=1, got heads={self.heads}")
