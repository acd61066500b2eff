"""The part of a network for mixed tables that both methods share.

Every variable is a token. It is predicted from the tokens of the other columns, so one pass masks
each column in turn. A method supplies the attention between the tokens. Arrays have the rows on
their last axis, which makes every layer one matrix product.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float
from scipy.special import softmax

from oneclass_jax.layers import init_params
from oneclass_jax.parameters import ParamSpec, ParamSpecs, declare_params
from oneclass_jax.scoring.expert import PaddedExpert, Verdict
from oneclass_jax.scoring.likelihoods import Likelihood, evaluate_likelihood
from oneclass_jax.scoring.variables import EVIDENCE_UNIT, MAX_SLOTS, VariableLayout, Variables
from oneclass_jax.training.step import Batch, Params
from oneclass_jax.validation import check_between, check_counts

Slots = Float[Array, "tokens slots rows"]
Tokens = Float[Array, "tokens width rows"]

# Inputs are clipped, so that one wrong cell distorts the predictions of the others less.
MAX_INPUT = 4.0
# It multiplies the learning rate of the attention logits, which must grow large to select a column.
_LOGIT_GAIN = 4.0
_LOG_PRIOR = -0.4
# Evidence grows logarithmically from here on, since a network is overconfident on unusual inputs.
_MAX_LINEAR_EVIDENCE = 5.0
_MIN_DISTANCE_SCALE = 0.2
_MIN_SOURCE_WEIGHT = 0.25


class Attention(NamedTuple):
    """Attention whose logit is a learned affinity of two tokens plus the key's salience in the row.

    The weights factorize, so applying them takes no `(tokens, tokens)` array per row. A token
    attends to itself only to abstain: its own value is never read.

    Attributes:
        affinities: Positive for the visible keys and the query itself, and otherwise 0.
        saliences: Positive, or 0 for a key that is masked in that row.
    """

    affinities: Float[Array, "heads queries keys"]
    saliences: Float[Array, "keys rows"]

    def apply(self, tokens: Tokens) -> Float[Array, "queries width heads rows"]:
        """Return each query's weighted mean of the other tokens."""
        others, totals = self._normalize()
        sums = jnp.einsum("hqk,kwr->qwhr", others, tokens * self.saliences[:, None])
        return sums / totals.swapaxes(0, 1)[:, None]

    def compute_weights(self) -> Float[Array, "rows heads queries keys"]:
        """Return the weights, which sum to 1 over the keys."""
        others, totals = self._normalize()
        weights = others[None] * self.saliences.T[:, None, None] + (self.affinities - others)[None]
        return weights / totals.transpose(2, 0, 1)[..., None]

    def _normalize(self) -> tuple[Array, Float[Array, "heads queries rows"]]:
        others = (
            self.affinities * (1 - jnp.eye(len(self.saliences), dtype=self.saliences.dtype))[None]
        )
        own = (self.affinities - others).sum(axis=2, keepdims=True)
        return others, others @ self.saliences + own + 1e-20


class ColumnOutput(NamedTuple):
    """The outputs of a `ColumnExpert`.

    Attributes:
        likelihood: Its arrays end in the axes `(n_heads, n_rows)`.
        attention: The attention that it was predicted with.
    """

    likelihood: Likelihood
    attention: Attention


@dataclass(frozen=True)
class ColumnExpert(PaddedExpert):
    """A network that masks and predicts whole columns. A method implements `predict_columns`.

    Its score term is the log of the summed odds that each cell is an error, by the network's
    predictions and by the evidence features. One wrong cell thus stands out among many right ones.

    Attributes:
        variables: The table's variables.
        width: The size of a token's embedding.
        hidden: The size of each token's hidden layer.
        mask_ratio: The fraction of the other tokens that training also masks in each row.
    """

    n_terms = 1
    term_scale = 1.0  # Evidence is already in nats.

    variables: Variables = field(default_factory=Variables, metadata={"is_setting": False})
    width: int = 16
    hidden: int = 16
    mask_ratio: float = 0.1

    def __post_init__(self) -> None:
        check_counts(width=self.width, hidden=self.hidden)
        check_between(0, 1, mask_ratio=self.mask_ratio)

    @abstractmethod
    def predict_columns(
        self, params: Params, batch: Batch, layout: VariableLayout, key: Array | None = None
    ) -> ColumnOutput:
        """Run the forward pass. `key` samples the training masks; None masks only the target."""

    def build_param_specs(self, n_columns: int, n_heads: int = 1) -> ParamSpecs:
        """Return the parameters, which depend on `variables` only. Their names are saved keys."""
        n_tokens, width, hidden = self.variables.n_tokens, self.width, self.hidden
        return {
            "embedding": ParamSpec((n_tokens, width, MAX_SLOTS), fan_in=0.25),
            "affinities": ParamSpec(
                (n_heads, n_tokens, n_tokens), 100 if n_heads > 1 else math.inf
            ),
            "salience": ParamSpec((n_tokens, MAX_SLOTS)),
            "hidden_kernel": ParamSpec((n_tokens, hidden, width), fan_in=width),
            "hidden_bias": ParamSpec((n_tokens, hidden), fan_in=width),
            "output_kernel": ParamSpec((n_tokens, MAX_SLOTS, hidden)),
            "output_bias": ParamSpec((n_tokens, MAX_SLOTS)),
        }

    def build_layout(self, n_columns: int, width: int) -> dict[str, np.ndarray]:
        """Return the fields of the `VariableLayout`."""
        return self.variables.build_layout(n_columns, width)._asdict()

    def init(self, key: Array, batch: Batch) -> Params:
        """Return initial parameters in the dtype of `batch`."""
        return init_params(ColumnNetwork(self), key, batch.rows, batch.nearest)

    def loss(self, params: Params, batch: Batch, key: Array) -> Float[Array, ""]:
        """Return the mean negative log-likelihood of the targets, plus `compute_penalty`."""
        n_features = batch.rows.shape[1]
        layout = VariableLayout(**batch.layout or self.build_layout(n_features, n_features))
        likelihood, attention = self.predict_columns(params, batch, layout, key)
        nll = -likelihood.log_probability.mean(axis=1)
        nll += self.compute_penalties(attention)[:, None]
        weights = layout.is_target / jnp.maximum(layout.is_target.sum(), 1)
        return batch.mean(weights.astype(nll.dtype) @ nll)

    def compute_penalties(self, attention: Attention) -> Float[Array, " tokens"]:
        """Return each token's regularization loss."""
        return jnp.zeros_like(attention.saliences[:, 0])

    def judge(self, params: Params, rows: Array, nearest: Array, **arrays: Array) -> Verdict:
        """Run the scoring forward pass, given the `arrays` of `build_layout`."""
        layout = VariableLayout(**arrays)
        batch = Batch.of(rows)._replace(nearest=nearest)
        likelihood, attention = self.predict_columns(params, batch, layout)
        evidence = (likelihood.log_error_probability - likelihood.log_probability).mean(axis=1)
        excess = jnp.maximum(evidence - _MAX_LINEAR_EVIDENCE, 0)
        evidence += _LOG_PRIOR - excess + 2 * jnp.log1p(excess / 2)
        evidence = jnp.where(layout.is_target[:, None], evidence, -jnp.inf)

        # A variable's evidence and scale belong to its first feature.
        is_first = (jnp.arange(MAX_SLOTS) == 0)[None, :, None]
        scales = jnp.sqrt(jnp.maximum(likelihood.scale.mean(axis=1), _MIN_DISTANCE_SCALE))
        evidence, scales = (
            scatter_slots(jnp.where(is_first, values[:, None], fill_value), layout, fill_value)
            for values, fill_value in ((evidence, -jnp.inf), (scales, 1))
        )
        evidence = jnp.where(layout.is_evidence[None], EVIDENCE_UNIT * rows, evidence)
        # The odds themselves would give a row's second error no visible share.
        shares = jnp.maximum(evidence, 0) ** 3 + 1e-6 * layout.is_evidence[None]
        totals = jax.nn.logsumexp(evidence, axis=1, keepdims=True)
        terms = totals * shares / shares.sum(axis=1, keepdims=True)
        expected = scatter_slots(likelihood.expected.mean(axis=2), layout, 0)
        return Verdict(terms[:, None], scales, expected, attention.compute_weights())

    def find_sources(self, params: Params) -> dict[int, int]:
        """Return, by column, the other column that its value is mostly predicted from, if any.

        Args:
            params: The parameters of all members, with a leading member axis.
        """
        specs, count = self.variables.specs, len(self.variables.specs)
        logits = _LOGIT_GAIN * np.asarray(params["affinities"], float)[..., :count, :count]
        layout = self.variables.build_layout(0, self.variables.n_tokens * MAX_SLOTS)
        is_key = layout.is_visible[:count, :count] | np.eye(count, dtype=bool)
        weights = softmax(np.where(is_key, logits, -np.inf), axis=-1).mean(axis=(0, 1))
        return {
            spec.column: specs[source].column
            for token, (spec, source) in enumerate(zip(specs, weights.argmax(axis=1), strict=True))
            if spec.is_input
            and spec.is_target
            and weights[token, source] > max(_MIN_SOURCE_WEIGHT, 2 * weights[token, token])
        }

    def tokens(self, n_columns: int) -> list[range]:
        """Return the feature indices of each variable."""
        return [range(spec.start, spec.start + spec.width) for spec in self.variables.specs]

    def row_cost(self, n_columns: int) -> int:
        """Return the element count of the largest activation per row."""
        return self.variables.n_tokens * max(self.width, self.hidden, self.variables.n_tokens)


class ColumnNetwork(nn.Module):
    """The Flax module of a `ColumnExpert`."""

    expert: ColumnExpert

    @nn.compact
    def __call__(
        self,
        rows: Float[Array, "rows features"],
        nearest: Array | None = None,
        key: Array | None = None,
    ) -> ColumnOutput:
        """Predict every variable of unpadded `rows`, given their `nearest` rows if AGNI is used."""
        n_features = rows.shape[1]
        params = declare_params(self, self.expert.build_param_specs(n_features))
        layout = self.expert.variables.build_layout(n_features, n_features)
        batch = Batch.of(rows)._replace(nearest=nearest)
        return self.expert.predict_columns(params, batch, jax.tree.map(jnp.asarray, layout), key)


def gather_slots(rows: Float[Array, "rows features"], layout: VariableLayout) -> Slots:
    """Arrange features by token, with zeros in the unused slots."""
    return jnp.take(rows.T, layout.slot_features, axis=0, fill_value=0)


def scatter_slots(
    slots: Slots, layout: VariableLayout, fill_value: Any
) -> Float[Array, "rows features"]:
    """Invert `gather_slots`, with `fill_value` in the features of no variable."""
    return jnp.take(jax.lax.collapse(slots, 0, 2), layout.feature_slots, 0, fill_value=fill_value).T


def embed_slots(params: Params, slots: Slots, layout: VariableLayout) -> tuple[Tokens, Attention]:
    """Return the embedding of each token, and the attention between the tokens."""
    inputs = jnp.clip(slots, -MAX_INPUT, MAX_INPUT)
    is_key = layout.is_visible | jnp.eye(len(slots), dtype=bool)
    affinities = jax.nn.softmax(_LOGIT_GAIN * params["affinities"], where=is_key[None])
    saliences = jnp.exp(jnp.tanh((params["salience"][:, :, None] * inputs).sum(axis=1)))
    return params["embedding"] @ inputs, Attention(affinities, saliences)


def mask_keys(attention: Attention, is_masked: Bool[Array, "keys rows"]) -> Attention:
    """Return `attention` without the masked keys."""
    return attention._replace(saliences=jnp.where(is_masked, 0, attention.saliences))


def decode_contexts(
    params: Params,
    contexts: Float[Array, "tokens width heads rows"],
    slots: Slots,
    layout: VariableLayout,
) -> Likelihood:
    """Predict each token from each of its `contexts`, and evaluate the observed `slots`."""
    n_heads, n_rows = contexts.shape[2:]
    hidden = params["hidden_kernel"] @ jax.lax.collapse(contexts, 2)
    hidden = jax.nn.relu(hidden + params["hidden_bias"][:, :, None])
    outputs = params["output_kernel"] @ hidden + params["output_bias"][:, :, None]
    observed = jnp.tile(slots, (1, 1, n_heads))
    likelihood = evaluate_likelihood(outputs, observed, layout)
    return jax.tree.map(lambda leaf: leaf.reshape(*leaf.shape[:-1], n_heads, n_rows), likelihood)
