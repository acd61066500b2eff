"""The transfer of a mixed table's trained parameters to the variables of a refitted encoder."""

from collections.abc import Hashable, Sequence

import numpy as np

from oneclass_jax.relations.baselines import Baseline
from oneclass_jax.relations.variables import Levels, Phase, Variable
from oneclass_jax.scoring.variables import MAX_SLOTS
from oneclass_jax.table.columns import Category
from oneclass_jax.table.relational import RelationalEncoder
from oneclass_jax.training.step import Params

# For each parameter whose slots follow a category's classes, that axis within one token.
_SLOT_AXES = {
    "embedding": 1,
    "neighbor_kernel": 1,
    "salience": 0,
    "output_kernel": 0,
    "output_bias": 0,
}


def transfer_params(
    trained: Params, source: RelationalEncoder, initial: Params, target: RelationalEncoder
) -> Params:
    """Return `initial` with the `trained` values of the tokens and classes that both encoders have.

    Both are the parameters of a `ColumnExpert`, with a leading member axis.
    """
    old_variables, new_variables = source.relations_.variables, target.relations_.variables
    old_tokens, new_tokens = _match_keys(
        list(map(_identify_variable, old_variables)), list(map(_identify_variable, new_variables))
    )
    params = {name: np.array(values) for name, values in initial.items()}
    params["affinities"][..., new_tokens[:, None], new_tokens] = trained["affinities"][
        ..., old_tokens[:, None], old_tokens
    ]
    for old, new in zip(old_tokens, new_tokens, strict=True):
        old_slots = new_slots = np.arange(MAX_SLOTS)
        if isinstance(before := old_variables[old], Levels):
            old_slots, new_slots = _match_keys(
                _identify_slots(before, source), _identify_slots(new_variables[new], target)
            )
        for name in params.keys() - {"affinities"}:
            values, trained_values = params[name][:, new], trained[name][:, old]
            if (axis := _SLOT_AXES.get(name)) is None:
                values[:] = trained_values
            else:
                values.swapaxes(0, 1 + axis)[new_slots] = trained_values.swapaxes(0, 1 + axis)[
                    old_slots
                ]
    return params


def _identify_variable(variable: Variable) -> Hashable:
    key = type(variable), variable.column, variable.given
    if isinstance(variable, Baseline):
        return key, variable.amount.origin
    return key, variable.period if isinstance(variable, Phase) else None


def _identify_slots(variable: Variable, encoder: RelationalEncoder) -> list[Hashable]:
    """Return the level of each class, and then the suffixes of the other slots."""
    assert isinstance(variable, Levels)
    column = encoder.layout_.active_columns[variable.column]
    assert isinstance(column, Category)
    count = variable.n_frequent
    return [*((level,) for level in column.levels[:count]), *variable.suffixes[count:]]


def _match_keys(old: Sequence[Hashable], new: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in `old` and in `new` of the keys that both have."""
    old_indices = {key: index for index, key in enumerate(old)}
    pairs = [(old_indices[key], index) for index, key in enumerate(new) if key in old_indices]
    old_matches, new_matches = np.array(pairs, int).reshape(-1, 2).T
    return old_matches, new_matches
