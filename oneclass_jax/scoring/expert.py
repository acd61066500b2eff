"""The interface of an ensemble's networks, and the padding of their columns."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Float

from oneclass_jax.execution.padding import get_padded_width
from oneclass_jax.parameters import ParamSpecs, resize_params, sample_params
from oneclass_jax.scoring.model import InputLayout
from oneclass_jax.training.step import Objective, Params


class Verdict(NamedTuple):
    """The output of one ensemble member for a batch of rows.

    Attributes:
        terms: Unnormalized reconstruction terms, shape `(n_rows, n_terms, n_columns)`.
        units: The local scale of each column in the learned distance, shape `(n_rows, n_columns)`.
        expected: The reconstructed rows, shape `(n_rows, n_columns)`.
        attention: The attention weights, shape `(n_rows, n_heads, n_tokens, n_tokens)`.
    """

    terms: Float[Array, "rows terms columns"]
    units: Float[Array, "rows columns"]
    expected: Float[Array, "rows columns"]
    attention: Float[Array, "rows heads tokens tokens"]


class Expert(Objective, InputLayout, Protocol):
    """The network of an ensemble's members. Subclass it to inherit `InputLayout`'s defaults."""

    @property
    def n_neighbors(self) -> int:
        """The number of nearest training rows in `Batch.nearest` and in the input of `judge`."""

    def judge(
        self,
        params: Params,
        rows: Float[Array, "rows columns"],
        nearest: Float[Array, "rows neighbors columns"],
    ) -> Verdict:
        """Run one member's forward pass on `rows`, given each row's `nearest` training rows."""


class PaddedExpert(Expert, ABC):
    """An expert that accepts zero-padded columns, so that tables of similar width share programs.

    The real columns are described by run-time arrays, the layout. `loss` finds it in
    `Batch.layout`, and `judge` receives it as keyword arguments. Zero-padded parameters on
    zero-padded rows must give the unpadded result, and the padding must get no gradient.
    """

    n_terms: ClassVar[int]
    """The number of terms in a `Verdict`."""
    term_scale: ClassVar[float | None] = None
    """The scale of those terms, or None to measure it on the training rows."""

    @abstractmethod
    def build_param_specs(self, n_columns: int) -> ParamSpecs:
        """Return the parameters for `n_columns` columns. No axis shrinks as that number grows."""

    @abstractmethod
    def build_layout(self, n_columns: int, width: int) -> dict[str, np.ndarray]:
        """Describe `n_columns` columns that are padded to `width`, which alone sets the shapes."""

    @property
    def hashes_rows(self) -> bool:
        """Whether the output depends on the exact bits of a row."""
        return False


class ColumnPadding(NamedTuple):
    """The padding of one table's columns. It does nothing unless `expert` is a `PaddedExpert`.

    Attributes:
        expert: The network.
        n_columns: The number of real columns.
    """

    expert: Expert
    n_columns: int

    @property
    def width(self) -> int:
        """The padded number of columns."""
        is_padded = isinstance(self.expert, PaddedExpert)
        return get_padded_width(self.n_columns) if is_padded else self.n_columns

    def build_layout(self) -> dict[str, np.ndarray]:
        """Return the expert's run-time description of the columns."""
        if not isinstance(self.expert, PaddedExpert):
            return {}
        return self.expert.build_layout(self.n_columns, self.width)

    def sample_params(self, seed: int) -> Params | None:
        """Return padded initial parameters, or None if only a compiled `init` can create them."""
        if not isinstance(self.expert, PaddedExpert):
            return None
        rng = np.random.default_rng(seed)
        specs = self.expert.build_param_specs(self.n_columns)
        return self.pad_params(sample_params(specs, lambda count: rng.random(count, np.float32)))

    def pad_params(self, params: Params) -> Params:
        """Return `params`, which may have leading axes, for the padded columns."""
        return self._resize_params(params, self.n_columns, self.width)

    def crop_params(self, params: Params) -> Params:
        """Invert `pad_params`."""
        return self._resize_params(params, self.width, self.n_columns)

    def _resize_params(self, params: Params, source: int, target: int) -> Any:
        if not isinstance(self.expert, PaddedExpert):
            return params
        return resize_params(params, *map(self.expert.build_param_specs, (source, target)))
