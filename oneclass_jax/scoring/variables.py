"""The description of a mixed table's variables, and its padded form as run-time arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

MAX_SLOTS = 16
"""The maximum number of features of a variable."""
MAX_CLASSES = MAX_SLOTS - 1
EVIDENCE_UNIT = 4.0
"""The evidence, in nats, that one unit of an evidence feature stands for."""

# Saved parameters have this padding.
_TOKEN_STEP = 16


class VariableSpec(NamedTuple):
    """Where a variable lies among the features, and its role.

    Attributes:
        column: The index of its column. Variables of one column are masked together.
        start, width: The index of its first feature, and the number of its features.
        class_counts: For a category, the training rows in each class. Empty for a number.
        is_input: Whether other columns are predicted from it.
        is_target: Whether it is predicted.
    """

    column: int
    start: int
    width: int
    class_counts: Sequence[float] = ()
    is_input: bool = True
    is_target: bool = True


class VariableLayout(NamedTuple):
    """Padded arrays that describe the variables, one per token. Padding indices are out of range.

    Attributes:
        slot_features: The feature in each slot of each token.
        feature_slots: The inverse: each feature's index among the flattened slots.
        n_classes: The number of classes of each token; 0 for a number.
        log_marginals: The log-frequency of each class.
        is_input, is_target: As in `VariableSpec`.
        is_visible: Whether the token of each row is predicted from the token of each column.
        is_evidence: Whether a feature holds the closed-form evidence on a column.
    """

    slot_features: Int[Array | np.ndarray, "tokens slots"]
    feature_slots: Int[Array | np.ndarray, " width"]
    n_classes: Int[Array | np.ndarray, " tokens"]
    log_marginals: Float[Array | np.ndarray, "tokens slots"]
    is_input: Bool[Array | np.ndarray, " tokens"]
    is_target: Bool[Array | np.ndarray, " tokens"]
    is_visible: Bool[Array | np.ndarray, "tokens tokens"]
    is_evidence: Bool[Array | np.ndarray, " width"]


class Variables:
    """The variables of one table. The remaining features are evidence.

    Instances with the same `n_tokens` are equal, so that their tables share compiled programs.
    Those programs must therefore read nothing else but the arrays of `build_layout`.

    Attributes:
        specs: The variables, in the order of their features.
        n_tokens: Their number after padding.
    """

    def __init__(self, specs: Sequence[VariableSpec] = ()) -> None:
        self.specs = specs
        self.n_tokens = max(_TOKEN_STEP, len(specs) + -len(specs) % _TOKEN_STEP)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variables) and other.n_tokens == self.n_tokens

    def __hash__(self) -> int:
        return self.n_tokens

    def __repr__(self) -> str:
        return f"Variables(n_tokens={self.n_tokens})"

    def build_layout(self, n_features: int, width: int) -> VariableLayout:
        """Describe the variables among `n_features` features that are padded to `width`."""
        slot_features = np.full((self.n_tokens, MAX_SLOTS), width, np.int32)
        log_marginals = np.zeros(slot_features.shape, np.float32)
        roles = np.zeros((4, self.n_tokens), np.int32)
        for token, spec in enumerate(self.specs):
            slot_features[token, : spec.width] = spec.start + np.arange(spec.width)
            counts = np.add(spec.class_counts, 0.5)
            log_marginals[token, : len(counts)] = np.log(counts / counts.sum())
            roles[:, token] = spec.column, len(counts), spec.is_input, spec.is_target
        columns, n_classes, is_input, is_target = roles
        used_slots = np.flatnonzero(slot_features < width)
        feature_slots = np.full(width, slot_features.size, np.int32)
        feature_slots[: len(used_slots)] = used_slots
        return VariableLayout(
            slot_features,
            feature_slots,
            n_classes,
            log_marginals,
            is_input > 0,
            is_target > 0,
            is_visible=(columns[:, None] != columns) & (is_input > 0),
            is_evidence=(np.arange(width) >= len(used_slots)) & (np.arange(width) < n_features),
        )
