"""Single-network models on tables of different widths, trained under one `vmap`."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, ClassVar, cast

import jax
import numpy as np

from oneclass_jax.execution.padding import get_padded_width, pad_to_shape
from oneclass_jax.parameters import ParamSpec, ParamSpecs, resize_params
from oneclass_jax.scoring.model import Model
from oneclass_jax.training.batching import Member, Table
from oneclass_jax.training.config import Training
from oneclass_jax.training.engine import Trained, init_member_states
from oneclass_jax.training.step import Batch, Objective

# A wider table's step is limited by arithmetic, which padding adds to, not by kernel launches.
MAX_STACKED_WIDTH = 32


class StackableModel[State](Model[State]):
    """A model whose `loss` ignores the padding columns that `Batch.layout` describes.

    Only training is padded. The fitted model is that of the table's own width.
    """

    quick_compile: ClassVar[bool] = False
    """Its runs are long enough to repay the compiler's optimizations."""

    @abstractmethod
    def build_layout(self, n_columns: int, width: int) -> dict[str, np.ndarray]:
        """Describe `n_columns` columns that are padded to `width`, which alone sets the shapes."""

    def build_param_specs(self, n_columns: int) -> Any:
        """Return the `ParamSpecs` for `n_columns` columns. Override it to mark flattened axes."""
        rows = np.zeros((1, n_columns), np.float32)
        shapes = jax.eval_shape(lambda: self.init(jax.random.key(0), Batch.of(rows)))
        return jax.tree.map(lambda leaf: ParamSpec(leaf.shape), shapes)


def get_stacking_bucket(n_columns: int) -> int:
    """Return a number that is equal for the widths that a `StackableModel` trains together.

    >>> [get_stacking_bucket(n_columns) for n_columns in (3, 16, 17, 33)]
    [16, 16, 32, 33]
    """
    return get_padded_width(n_columns) if n_columns <= MAX_STACKED_WIDTH else n_columns


def pad_members(objective: Objective, training: Training, members: list[Member]) -> list[Member]:
    """Pad the tables and initial parameters to the widest table, unless all widths are equal."""
    widths = _get_widths(members)
    if min(widths) == (width := max(widths)):
        return members
    model, padded_members = cast(StackableModel, objective), []
    for member, n_columns in zip(members, widths, strict=True):
        [state] = init_member_states(model, training, [member])
        rows = pad_to_shape(np.asarray(member.table.rows), (len(member.table.rows), width))
        table = Table(rows, layout=model.build_layout(n_columns, width))
        params = _resize_params(model, state.params, n_columns, width)
        padded_members.append(member._replace(table=table, params=params))
    return padded_members


def crop_networks(
    objective: Objective, members: list[Member], networks: list[Trained]
) -> list[Trained]:
    """Crop the parameters of `networks`, trained on `pad_members`, to the widths of `members`."""
    widths = _get_widths(members)
    if min(widths) == (width := max(widths)):
        return networks
    model = cast(StackableModel, objective)
    return [
        Trained(state._replace(params=_resize_params(model, state.params, width, target)), losses)
        for (state, losses), target in zip(networks, widths, strict=True)
    ]


def _get_widths(members: Sequence[Member]) -> list[int]:
    return [member.table.rows.shape[1] for member in members]


def _resize_params(model: StackableModel, params: Any, source: int, target: int) -> Any:
    specs = (_get_param_specs(cast(Hashable, model), width) for width in (source, target))
    return resize_params(params, *specs)


@cache
def _get_param_specs(model: StackableModel, n_columns: int) -> ParamSpecs:
    return model.build_param_specs(n_columns)
