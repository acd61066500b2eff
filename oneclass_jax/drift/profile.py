"""The summary of the training rows that new rows are compared with."""

from typing import NamedTuple, Self

import numpy as np

from oneclass_jax.drift.conditions import (
    MISSING,
    N_VALUE_CONDITIONS,
    UNSEEN,
    Conditions,
    find_column_indices,
    read_cells,
)
from oneclass_jax.fitting.time_order import TimeOrder
from oneclass_jax.scoring.fitted import FittedModel
from oneclass_jax.scoring.stored import sample_indices
from oneclass_jax.table import TableEncoder
from oneclass_jax.table.columns import Category, Date
from oneclass_jax.table.reading import MatchedTable

RUN_LENGTH = 16
"""Rows are sampled in runs of this length, within which their dependence is measured."""
MIN_DAY_COUNT = 10
"""Rows from fewer days may cover only some hours, so their times of day are not compared."""

_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS = 512, 4096, 1 << 20
_MIN_BLOCK_COUNT = 4
# A series shows less of its long-range dependence than it has, and the less the shorter it is.
_DEPENDENCE_MARGIN, _SHORT_SERIES_ROWS = 2, 500
_MIN_AUTOCORRELATION_Z_SCORE = 3.5
_SEGMENT_COUNT = 8
# New values become more frequent with the time since training.
_UNSEEN_MARGIN = 2
_MIN_RECENT_ROWS = 200


class Profile(NamedTuple):
    """How often the cells of each active column meet each condition.

    Attributes:
        conditions: The conditions.
        fractions: Shape `(n_columns, N_CONDITIONS)`, with NaN for what is not compared. A
            category's `UNSEEN` entry is the largest fraction that is expected of new rows.
        design_effects: The number of successive rows that count as one independent row, for each
            column's values and for its missing and unparseable cells: shape `(n_columns, 2)`.
        sample_size: The number of rows to which the precision of `fractions` corresponds.
        n_rows: The number of rows that are summarized.
    """

    conditions: Conditions
    fractions: np.ndarray
    design_effects: np.ndarray
    sample_size: float
    n_rows: int

    @classmethod
    def fit(cls, table: MatchedTable, time_order: TimeOrder | None = None) -> Self:
        """Summarize a bounded sample of `table`."""
        rows = _sample_runs(table, time_order)
        cells = read_cells(table, rows)
        conditions = Conditions.fit(table, cells)
        is_series = bool(time_order) or _may_be_short_series(cells)
        fractions, design_effects = _count_conditions(conditions, table, cells, is_series)
        for index in find_column_indices(table, Date):
            has_times = conditions.edges[index].any()
            if not has_times or len(find_days(cells[index])) < MIN_DAY_COUNT:
                fractions[index, :MISSING] = np.nan
        for index, levels in conditions.levels.items():
            level_indices = table.read_column(index)[time_order.indices if time_order else ...]
            unseen_fraction = _UNSEEN_MARGIN * _estimate_unseen_fraction(level_indices)
            fractions[index, len(levels) : UNSEEN] = np.nan
            fractions[index, UNSEEN] = unseen_fraction
            if unseen_fraction >= 1:  # The levels are short-lived, like order numbers.
                fractions[index, :MISSING] = np.nan
        # The dependence between the sampled runs of a series extends over the rows between them.
        n_rows = len(table)
        sample_size = n_rows if time_order else len(rows)
        design_effects *= sample_size / len(rows)
        return cls(conditions, fractions, design_effects, sample_size, n_rows)

    def add_rows(self, table: MatchedTable) -> Self:
        """Return the profile of the summarized rows together with those of `table`."""
        rows = _sample_runs(table, None)
        added, _ = _count_conditions(self.conditions, table, read_cells(table, rows), False)
        category_indices = list(self.conditions.levels)
        added[category_indices, UNSEEN] = self.fractions[category_indices, UNSEEN]
        weight = len(table) / (self.n_rows + len(table))
        return self._replace(
            fractions=self.fractions + weight * (added - self.fractions),
            sample_size=1 / ((1 - weight) ** 2 / self.sample_size + weight**2 / len(rows)),
            n_rows=self.n_rows + len(table),
        )


def update_profiles(
    profiles: tuple[Profile, ...], table: MatchedTable, time_ordered: bool
) -> tuple[Profile, ...]:
    """Add the normal rows of `table`, which the updated encoder has read.

    The first profile covers all rows. The second covers those since the last large update, so
    that a change stops counting as drift once the detector has been updated with it.
    """
    if not profiles or len(table) < _MIN_RECENT_ROWS:
        return tuple(profile.add_rows(table) for profile in profiles)
    overall = profiles[0].add_rows(table)
    recent = Profile.fit(table, _get_row_order(len(table), time_ordered))
    # The levels of all earlier rows are known too, and a short series understates its dependence.
    for index in recent.conditions.levels:
        recent.fractions[index, UNSEEN] = overall.fractions[index, UNSEEN]
    design_effects = np.maximum(recent.design_effects, overall.design_effects)
    return overall, recent._replace(design_effects=design_effects)


def derive_profiles(
    encoder: TableEncoder, model: FittedModel, time_ordered: bool, n_rows: int
) -> tuple[Profile, ...]:
    """Summarize the stored rows of a model that was saved without a profile, if it has any.

    Its features lack the dates and the rarer levels, so such columns are not compared.
    """
    if not (n_stored := len(model.stored.rows)):
        return ()
    frame = encoder.decode(model.scaling.decode(model.stored.rows))
    table = encoder.read_table(frame, lenient=True)
    profile = Profile.fit(table, _get_row_order(n_stored, time_ordered))
    for index in table.layout.other_indices:
        column = table.layout.active_columns[index]
        # An unseen level decodes to a frequent one. `novelty` is 1 if those are common.
        if not isinstance(column, Category) or "(other)" in column.labels or column.novelty <= 1:
            profile.fractions[index] = np.nan
    if time_ordered:
        design_effects = profile.design_effects * n_rows / n_stored
        profile = profile._replace(design_effects=design_effects, sample_size=n_rows)
    return (profile._replace(n_rows=n_rows),)


def find_days(dates: np.ndarray) -> np.ndarray:
    """Return up to `MIN_DAY_COUNT` distinct days among parsed `dates`."""
    return np.unique(np.floor(dates[np.isfinite(dates)]))[:MIN_DAY_COUNT]


def _get_row_order(n_rows: int, time_ordered: bool) -> TimeOrder | None:
    return TimeOrder(np.arange(n_rows), np.zeros(1, int)) if time_ordered else None


def _sample_runs(table: MatchedTable, time_order: TimeOrder | None) -> np.ndarray:
    """Return the row indices of a sample of runs, in chronological order if there is one."""
    max_rows = max(_MIN_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // len(table.layout.active))
    max_rows = max_rows if time_order else min(max_rows, _MAX_SAMPLE_ROWS)
    runs = sample_indices(-(-len(table) // RUN_LENGTH), max_rows // RUN_LENGTH, seed=0)
    rows = (RUN_LENGTH * runs[:, None] + np.arange(RUN_LENGTH)).ravel()
    rows = rows[rows < len(table)]
    return time_order.indices[rows] if time_order else rows


def _may_be_short_series(cells: np.ndarray) -> bool:
    """Return whether a column is autocorrelated in a table too short to detect time order in."""
    if (n_rows := cells.shape[1]) > _SHORT_SERIES_ROWS:
        return False
    is_high = cells > np.sort(cells, axis=1)[:, n_rows // 2, None]
    centered = is_high - is_high.mean(axis=1, keepdims=True)
    z_scores = 4 * (centered[:, 1:] * centered[:, :-1]).sum(axis=1) / np.sqrt(n_rows)
    return bool(z_scores.max() > _MIN_AUTOCORRELATION_Z_SCORE)


def _count_conditions(
    conditions: Conditions, table: MatchedTable, cells: np.ndarray, time_ordered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return `Profile.fractions` and `Profile.design_effects` of the sampled `cells`."""
    n_columns, n_rows = cells.shape
    n_runs = n_rows // RUN_LENGTH
    fractions, variances = [], []
    for mask in conditions.iter_masks(table, cells):
        runs, remainder = np.split(mask, [n_runs * RUN_LENGTH], axis=1)
        # A run is one 16-bit word, whose bits are counted far faster than booleans are summed.
        run_sums = np.bitwise_count(np.packbits(runs).view(np.uint16)).reshape(n_columns, n_runs)
        fractions.append((run_sums.sum(axis=1) + remainder.sum(axis=1)) / n_rows)
        variances.append(_estimate_variances(run_sums.astype(np.float32), time_ordered))
    all_fractions = np.stack(fractions, axis=1)
    groups = [0, N_VALUE_CONDITIONS]
    observed = np.add.reduceat(np.stack(variances, axis=2), groups, axis=2).max(axis=0)
    independent = np.add.reduceat(all_fractions * (1 - all_fractions), groups, axis=1)
    excess = np.maximum(observed / np.maximum(independent, 1e-12) - 1, 0)
    margin = _DEPENDENCE_MARGIN * (1 + _SHORT_SERIES_ROWS / n_rows) if time_ordered else 1
    return all_fractions, 1 + margin * excess


def _estimate_variances(run_sums: np.ndarray, time_ordered: bool) -> np.ndarray:
    """Return the variance per row of sums over blocks of each size, shape `(n_sizes, n_columns)`.

    For independent rows, all equal the variance of one row.
    """
    variances, sums, block_size = [np.zeros(len(run_sums))], run_sums, RUN_LENGTH
    if not time_ordered and sums.shape[1] > 1:
        # Differences measure clusters, such as the lines of an order, and not a sort order.
        variances.append(np.mean(np.diff(sums) ** 2, axis=1) / (2 * block_size))
    while time_ordered and sums.shape[1] >= _MIN_BLOCK_COUNT:
        variances.append(sums.var(axis=1, ddof=1) / block_size)
        sums, block_size = sums[:, :-1:2] + sums[:, 1::2], 2 * block_size
    return np.stack(variances)


def _estimate_unseen_fraction(level_indices: np.ndarray) -> float:
    """Return the largest fraction of a segment's rows that the other segments would not know."""
    counts = np.bincount(level_indices + 1)
    counts[0] = 0  # the levels that the encoder does not know
    fractions = []
    for segment in np.array_split(level_indices + 1, min(_SEGMENT_COUNT, len(level_indices))):
        other_counts = counts - np.bincount(segment, minlength=len(counts))
        fractions.append(np.mean(other_counts[segment] < 2))
    return float(max(fractions))
