"""Discovery of the relations in a training table."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from oneclass_jax.relations.baselines import find_baselines
from oneclass_jax.relations.checks import (
    Check,
    Misspelling,
    Rarity,
    Trait,
    find_inequalities,
)
from oneclass_jax.relations.counting import ParsedRows, ValueCounts, hash_rows
from oneclass_jax.relations.dependencies import Dependency, find_dependencies
from oneclass_jax.relations.formulas import Formula
from oneclass_jax.relations.model import Relations
from oneclass_jax.relations.ranges import DateRange, FormulaRange, NumberRange
from oneclass_jax.relations.scales import Domain, select_finite
from oneclass_jax.relations.stability import allow_for_drift, bound_new_evidence
from oneclass_jax.relations.variables import Amount, FormulaResidual, Levels, Phase, Variable

# Of the spread of the gap between two dates, relative to the spread of the dates.
_MAX_GAP_SPREAD = 0.5
_MIN_GAP_ROWS = 10
# With fewer distinct rows, a table repeats by nature, and its copies are its only evidence.
_MIN_DISTINCT_ROWS = 200
_SUSPECT_EVIDENCE = 8.0
_MAX_SUSPECT_FRACTION = 0.05
# A trait that more of the rows have is not checked.
_MAX_TRAIT_FRACTION = 0.05
# A number or date groups the rows if this fraction of them share their value with another row.
_MIN_GROUPED_FRACTION = 0.3


class ColumnKinds(NamedTuple):
    """The columns of each type, by index.

    Attributes:
        numbers: The number columns.
        categories: For each category column, `Misspelling.corrections`.
        dates: For each date column, the periods of its cycles in days.
    """

    numbers: list[int]
    categories: Mapping[int, np.ndarray]
    dates: Mapping[int, Sequence[float]]


def discover_relations(
    cells: np.ndarray, kinds: ColumnKinds, formulas: Sequence[Formula], is_late: np.ndarray
) -> Relations:
    """Fit the variables and checks of a table.

    Args:
        cells: The training rows, as in `ParsedRows`.
        kinds: The type of each column.
        formulas: The formulas among its number columns.
        is_late: A mask of the most recent rows, if their order in time is known.
    """
    hashes, first_indices, hash_indices = np.unique(
        hash_rows(cells), return_index=True, return_inverse=True
    )
    # Copies of a row agree in every column, so any many-valued column would determine the others.
    is_first = np.isin(np.arange(len(cells)), first_indices)
    is_sampled = is_first | (is_first.sum() < _MIN_DISTINCT_ROWS)
    parents = [
        column
        for column, values in enumerate(cells[is_sampled].T)
        if column in kinds.categories or _is_grouping(values)
    ]
    amounts = [Amount.fit(cells, column) for column in kinds.numbers]
    amounts += _find_gaps(cells, list(kinds.dates))
    checks = [
        *_iter_column_checks(cells, kinds),
        *(NumberRange.fit(cells, amount) for amount in amounts if amount.origin is None),
        *(FormulaRange.fit(cells, formula) for formula in formulas),
        *find_inequalities(cells, list(kinds.dates)),
    ]
    dependencies = find_dependencies(cells[is_sampled], parents)
    if not is_sampled.all():
        dependencies = [Dependency.fit(cells, x.column, x.parent) for x in dependencies]
    # Counting a row that is clearly wrong would make the other rows of its groups look wrong.
    is_counted = ~_find_suspects(cells, [*checks, *dependencies])
    counted, is_late = cells[is_counted], is_late[is_counted]
    if not is_counted.all():
        dependencies = [Dependency.fit(counted, x.column, x.parent) for x in dependencies]
    variables: list[Variable] = [
        *(Levels.fit(cells, column) for column in kinds.categories),
        *(Phase(column, period) for column, periods in kinds.dates.items() for period in periods),
        *amounts,
        *(allow_for_drift(x, counted, is_late) for x in find_baselines(counted, amounts, parents)),
        *(FormulaResidual(formula.target, formula) for formula in formulas),
    ]
    domains = [
        None if column in kinds.categories else Domain.fit(values, is_date=column in kinds.dates)
        for column, values in enumerate(counted.T)
    ]
    checks = [*dependencies, *checks]
    return Relations(
        cells.shape[1],
        sorted(variables, key=lambda variable: variable.column),
        checks,
        np.array([bound_new_evidence(x, counted, is_late) for x in checks]),
        domains,
        ValueCounts(hashes, np.bincount(hash_indices, is_counted)),
    )


def _find_suspects(cells: np.ndarray, checks: Sequence[Check]) -> np.ndarray:
    rows = ParsedRows.from_training(cells)
    evidence = reduce(np.maximum, (check.compute_evidence(rows) for check in checks))
    return evidence > max(
        _SUSPECT_EVIDENCE, np.quantile(evidence, 1 - _MAX_SUSPECT_FRACTION, method="higher")
    )


def _is_grouping(values: np.ndarray) -> bool:
    """Return whether a number or date column holds repeated integers, such as postal codes."""
    values = select_finite(values)
    counts = ValueCounts.fit(values).counts
    is_repeated = counts[counts > 1].sum() > _MIN_GROUPED_FRACTION * len(values)
    return bool(is_repeated and np.mean(values % 1 != 0) < _MAX_TRAIT_FRACTION)


def _find_gaps(cells: np.ndarray, dates: list[int]) -> Iterator[Amount]:
    """Yield each date's gap from the preceding date column that it follows most closely."""
    for rank, column in enumerate(dates):
        spreads = {}
        for origin in dates[:rank]:
            pairs = cells[:, [origin, column]]
            if len(pairs := pairs[np.isfinite(pairs).all(axis=1)]) >= _MIN_GAP_ROWS:
                values = np.column_stack([pairs, np.diff(pairs)])
                *date_spreads, gap_spread = np.ptp(np.quantile(values, [0.1, 0.9], axis=0), axis=0)
                if gap_spread < _MAX_GAP_SPREAD * min(date_spreads):
                    spreads[origin] = gap_spread
        if spreads:
            yield Amount.fit(cells, column, min(spreads, key=spreads.__getitem__))


def _iter_column_checks(cells: np.ndarray, kinds: ColumnKinds) -> Iterator[Check]:
    for column, corrections in kinds.categories.items():
        yield Misspelling.fit(cells, column, corrections)
        yield Rarity.fit(cells, column, "level")
    traits: dict[int, list[Trait]] = {
        column: ["missing", "unparseable", "negative", "fractional"] for column in kinds.numbers
    }
    for column, periods in kinds.dates.items():
        yield DateRange.fit(cells, column)
        traits[column] = ["missing", "unparseable"]
        yield from (
            Rarity.fit(cells, column, "hour" if period == 1 else "weekday")
            for period in periods
            if period <= 7
        )
    for column, column_traits in traits.items():
        for trait in column_traits:
            rarity = Rarity.fit(cells, column, trait)
            if rarity.counts.count(np.ones(1))[0] < _MAX_TRAIT_FRACTION * len(cells):
                yield rarity
