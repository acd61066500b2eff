"""Tests of new rows against the training profiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, rel_entr

from oneclass_jax.drift.conditions import (
    MISSING,
    N_CONDITIONS,
    N_VALUE_CONDITIONS,
    OUT_OF_RANGE,
    UNPARSEABLE,
    UNSEEN,
    find_column_indices,
    read_cells,
)
from oneclass_jax.drift.profile import MIN_DAY_COUNT, RUN_LENGTH, Profile, find_days
from oneclass_jax.io.messages import format_list
from oneclass_jax.scoring.stored import sample_indices
from oneclass_jax.table import TableEncoder
from oneclass_jax.table.columns import Date

_MAX_P_VALUE = 0.05
_MIN_EFFECT_SIZE = 0.2  # a small effect, by Cohen's convention
# A change in fewer rows is a few anomalies.
_MIN_CHANGED_FRACTION, _MIN_CHANGED_ROWS = 0.05, 10
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS = 2048, 20_000, 1 << 21
_MAX_LISTED_COLUMNS = 5


def measure_drift(encoder: TableEncoder, profiles: Sequence[Profile], X: Any) -> pd.DataFrame:
    """Return `DriftMonitor.compare_columns` for the table `X`."""
    table = encoder.read_table(X, lenient=True)
    monitor = DriftMonitor(encoder, profiles, len(table))
    monitor.add_rows(table)
    return monitor.compare_columns()


def format_drift_notice(drift: pd.DataFrame) -> str | None:
    """Return a notice that names the drifted columns of a `measure_drift` result, if it has any."""
    drifted = drift[drift["has_drifted"]].sort_values("effect_size", ascending=False, kind="stable")
    if drifted.empty:
        return None
    return (
        f"Columns that drifted: {format_list(drifted.index, _MAX_LISTED_COLUMNS)}. "
        f"Largest change: {drifted.index[0]} is {drifted['change'].iloc[0]}."
    )


class DriftMonitor:
    """Counts the conditions in a bounded sample of a table that is read in chunks.

    Args:
        encoder: The detector's encoder.
        profiles: Its profiles. A column has drifted if it differs from each.
        n_rows: The number of rows of the whole table, so that chunking cannot change the sample.

    Raises:
        ValueError: If there is no profile.
    """

    def __init__(self, encoder: TableEncoder, profiles: Sequence[Profile], n_rows: int) -> None:
        if not profiles:
            raise ValueError(
                "this model was saved by an earlier release and stores no training rows, so there "
                "is nothing to measure drift against; fit it again"
            )
        self._encoder, self._profiles, self._n_rows = encoder, profiles, n_rows
        n_columns = len(encoder.active_columns_)
        max_rows = np.clip(_MAX_SAMPLE_CELLS // n_columns, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)
        self._sampled_rows, self._row_offset = sample_indices(n_rows, max_rows, seed=0), 0
        self._counts = np.zeros((len(profiles), n_columns, N_CONDITIONS))
        self._days: dict[int, np.ndarray] = {}

    def add_rows(self, X: Any) -> None:
        """Count the next chunk of rows."""
        table = self._encoder.read_table(X, lenient=True)
        start, stop = np.searchsorted(self._sampled_rows - self._row_offset, [0, len(table)])
        rows = self._sampled_rows[start:stop] - self._row_offset
        self._row_offset += len(table)
        if not len(rows):
            return
        cells = read_cells(table, rows)
        for counts, profile in zip(self._counts, self._profiles, strict=True):
            for condition, mask in enumerate(profile.conditions.iter_masks(table, cells)):
                counts[:, condition] += np.count_nonzero(mask, axis=1)
        for index in find_column_indices(table, Date):
            self._days[index] = find_days(np.append(self._days.get(index, []), cells[index]))

    def compare_columns(self) -> pd.DataFrame:
        """Return one row per active column, as `Detector.measure_drift` describes."""
        result, *others = map(self._compare_profile, self._profiles, self._counts)
        for other in others:
            is_closer = np.where(
                other["has_drifted"] == result["has_drifted"],
                other["effect_size"] < result["effect_size"],
                result["has_drifted"] & other["effect_size"].notna(),
            )
            result.loc[is_closer] = other.loc[is_closer]
        names = self._encoder.layout_.active_names
        return result.set_axis(pd.Index(names, name="column", tupleize_cols=False))

    def _compare_profile(self, profile: Profile, counts: np.ndarray) -> pd.DataFrame:
        n_sampled = len(self._sampled_rows)
        expected, observed = profile.fractions.copy(), counts / n_sampled
        for index, days in self._days.items():
            if len(days) < MIN_DAY_COUNT:
                expected[index, :MISSING] = np.nan
        expected, observed, degrees_of_freedom = _add_level_groups(profile, expected, observed)
        design_effects = _expand_design_effects(profile)
        p_values = _compute_p_values(
            (expected, profile.sample_size / design_effects),
            (observed, np.maximum(1, 1 / (1 / n_sampled + (design_effects - 1) / self._n_rows))),
            degrees_of_freedom,
        )
        p_values = np.minimum(1, p_values * np.count_nonzero(~np.isnan(expected)))  # Bonferroni
        effect_sizes = 2 * np.abs(np.arcsin(np.sqrt(observed)) - np.arcsin(np.sqrt(expected)))
        min_change = max(_MIN_CHANGED_FRACTION, _MIN_CHANGED_ROWS / self._n_rows)
        is_drift = (p_values < _MAX_P_VALUE) & (effect_sizes >= _MIN_EFFECT_SIZE)
        is_drift &= np.abs(observed - expected) >= min_change
        # An effect size is at most pi.
        conditions = np.nan_to_num(effect_sizes + 4 * is_drift, nan=-1).argmax(axis=1)
        selected = np.arange(len(conditions)), conditions
        changes = [
            self._format_change(profile, index, condition, observed[index], expected[index])
            for index, condition in enumerate(conditions.tolist())
        ]
        return pd.DataFrame(
            {
                "effect_size": effect_sizes[selected],
                "p_value": p_values[selected],
                "has_drifted": is_drift[selected],
                "change": changes,
            }
        )

    def _format_change(
        self, profile: Profile, index: int, condition: int, *column_fractions: np.ndarray
    ) -> str:
        """Describe one condition of a column, given all its observed and expected fractions."""
        observed, expected = (fractions[condition] for fractions in column_fractions)
        if np.isnan(expected):
            return "not compared"
        if observed == expected:
            return "unchanged"
        is_category = index in profile.conditions.levels
        # The opposite comparison became more frequent, which shows the direction of the change.
        if negate := not is_category and condition < MISSING and observed < expected:
            observed, expected = (
                abs(1 - fractions[[condition, MISSING, UNPARSEABLE]].sum())
                for fractions in column_fractions
            )
        text = "one of several values"
        if condition < N_CONDITIONS:
            column = self._encoder.layout_.active_columns[index]
            text = profile.conditions.format_condition(column, index, condition, negate)
        bound = "up to " if is_category and condition == UNSEEN and expected >= 0.005 else ""
        return f"{text} in {observed:.0%} of the rows (expected {bound}{expected:.0%})"


def _add_level_groups(
    profile: Profile, expected: np.ndarray, observed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Append one condition: that a category has any of the levels that became more frequent.

    Returns:
        The extended fractions, and the degrees of freedom of each test. By Scheffé's method, those
        of a group that is chosen after the fact are the number of levels.
    """
    expected, observed = (
        np.pad(fractions, [(0, 0), (0, 1)], constant_values=np.nan)
        for fractions in (expected, observed)
    )
    degrees_of_freedom = np.ones(expected.shape)
    for index, levels in profile.conditions.levels.items():
        has_risen = np.flatnonzero(observed[index, :UNSEEN] > expected[index, :UNSEEN])
        if len(has_risen) > 1:
            degrees_of_freedom[index, -1] = len(levels)
            for fractions in (expected, observed):
                fractions[index, -1] = min(1, fractions[index, has_risen].sum())
        # Fewer unseen values than the upper bound are no change.
        expected[index, UNSEEN] = np.minimum(expected[index, UNSEEN], observed[index, UNSEEN])
    return expected, observed, degrees_of_freedom


def _expand_design_effects(profile: Profile) -> np.ndarray:
    """Return the design effect of each condition, including that of `_add_level_groups`."""
    design_effects = profile.design_effects[:, [0] * N_VALUE_CONDITIONS + [1, 1, 0]]
    # A slow series has too few independent rows for any test, but does not jump out of range.
    is_number = np.ones(len(design_effects), bool)
    is_number[list(profile.conditions.levels)] = False
    selected = np.ix_(is_number, OUT_OF_RANGE)
    design_effects[selected] = np.minimum(design_effects[selected], RUN_LENGTH)
    return design_effects


def _compute_p_values(
    first: tuple[np.ndarray, np.ndarray],
    second: tuple[np.ndarray, np.ndarray],
    degrees_of_freedom: np.ndarray,
) -> np.ndarray:
    """Return the p-values of G-tests, with Yates' correction, of two (fractions, sample sizes)."""
    pooled = (first[0] * first[1] + second[0] * second[1]) / (first[1] + second[1])
    statistic = np.zeros(pooled.shape)
    for fractions, sizes in (first, second):
        corrected = fractions + np.clip(pooled - fractions, -0.5 / sizes, 0.5 / sizes)
        statistic += 2 * sizes * (rel_entr(corrected, pooled) + rel_entr(1 - corrected, 1 - pooled))
    return chdtrc(degrees_of_freedom, np.maximum(statistic, 0))
