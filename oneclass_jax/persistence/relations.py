"""The keys of saved `Relations`, and their conversion to JSON values and one vector."""

import math
from typing import Any

import numpy as np

from oneclass_jax.relations.baselines import Baseline
from oneclass_jax.relations.checks import Inequality, Misspelling, Rarity
from oneclass_jax.relations.counting import ValueCounts
from oneclass_jax.relations.dependencies import Dependency
from oneclass_jax.relations.formulas import Formula
from oneclass_jax.relations.model import Relations
from oneclass_jax.relations.ranges import DateRange, FormulaRange, NumberRange
from oneclass_jax.relations.scales import Domain, NumberScale
from oneclass_jax.relations.variables import Amount, FormulaResidual, Levels, Phase
from oneclass_jax.scoring.scaling import Scaling, Standardizer

# By saved type name: the class, and the attributes that are saved, in their saved order.
_TYPES: dict[str, tuple[type, str]] = {
    "relations": (Relations, "n_columns variables checks max_new_evidence domains row_hashes"),
    "counts": (ValueCounts, "values counts"),
    "domain": (Domain, "minimum decimals values"),
    "scale": (NumberScale, "log_unit scaling"),
    "scaling": (Scaling, "pre_transform limit post_transform sentinels"),
    "standardizer": (Standardizer, "center scale"),
    "amount": (Amount, "column scale has_missing origin"),
    "levels": (Levels, "column counts n_frequent"),
    "phase": (Phase, "column period"),
    "baseline": (
        Baseline,
        "column amount parent groups medians sums square_sums deviation drift_factor",
    ),
    "formula_residual": (FormulaResidual, "column formula"),
    "formula": (
        Formula,
        "target operands exponents coefficients coefficient_errors rounding_errors constant "
        "absolute_tolerance relative_tolerance",
    ),
    "dependency": (Dependency, "column parent parents children pairs escape escape_per_value"),
    "rarity": (Rarity, "column trait counts"),
    "misspelling": (Misspelling, "column corrections fraction"),
    "inequality": (Inequality, "column lower evidence"),
    "number_range": (NumberRange, "column amount low high low_tolerance high_tolerance"),
    "formula_range": (FormulaRange, "column formula max_evidence"),
    "date_range": (DateRange, "column first last tolerance placeholders"),
}
_TYPE_NAMES = {saved_class: name for name, (saved_class, _) in _TYPES.items()}


def serialize_relations(relations: Relations) -> tuple[Any, np.ndarray]:
    """Return JSON values that refer to the arrays by their offsets into one float64 vector.

    A table has hundreds of small arrays, and Orbax takes milliseconds for each.
    """
    arrays: list[np.ndarray] = []
    offsets = [0]

    def serialize(value: Any) -> Any:
        if name := _TYPE_NAMES.get(type(value)):
            return {name: [serialize(getattr(value, key)) for key in _TYPES[name][1].split()]}
        if isinstance(value, np.ndarray):
            arrays.append(value.ravel())
            offsets.append(offsets[-1] + value.size)
            return {"array": [offsets[-2], value.shape, value.dtype.name]}
        if isinstance(value, list | tuple):
            return list(map(serialize, value))
        return value.item() if isinstance(value, np.generic) else value

    return serialize(relations), np.concatenate(arrays, dtype=np.float64)


def deserialize_relations(saved: Any, vector: np.ndarray) -> Any:
    """Invert `serialize_relations`."""
    if isinstance(saved, list):
        return tuple(deserialize_relations(value, vector) for value in saved)
    if not isinstance(saved, dict):
        return saved
    [(name, values)] = saved.items()
    if name == "array":
        offset, shape, dtype = values
        return vector[offset : offset + math.prod(shape)].reshape(shape).astype(dtype)
    saved_class, keys = _TYPES[name]
    return saved_class(
        **dict(zip(keys.split(), deserialize_relations(values, vector), strict=True))
    )
