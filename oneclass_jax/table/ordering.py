"""Detection of time order, from timestamps or from dependence between successive rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from oneclass_jax.table.levels import factorize_cells

MIN_ROW_COUNT = 20
"""With fewer rows, being sorted or all distinct can be chance."""

_MIN_MONOTONICITY = 0.9
_MIN_PERIODIC_FRACTION = 0.9
_MAX_SAMPLE_ROWS = 2048
_MAX_SAMPLE_COLUMNS = 64
_SHORT_LAG, _MAX_LONG_LAG = 4, 32
# Rows sorted into classes of m rows reach at most (lag - 1) / m.
_MIN_SHORT_LAG_STATISTIC, _MIN_LONG_LAG_STATISTIC = 0.25, 0.45
_MAX_BLOCK_SIZE = 64
_MIN_AUTOCORRELATED_BLOCK_FRACTION = 0.7
_MIN_Z_SCORE = 4.5
_MIN_DEPENDENT_FRACTION = 0.2
# A secondary sort key rises in most rows, and restarts with each value of the primary key.
_MAX_SERIES_MONOTONICITY = 0.5
# Between these quantiles, a normal sample's spacing is 1.6, 4 and 17 times that at its center.
_TAIL_QUANTILES = np.array([0.25, 0.75, 0.93, 0.98, 0.998])
_MIN_SPACING_RATIO, _MIN_MEDIAN_SPACING_RATIO = 1.1, 2.5


def is_sorted(values: np.ndarray) -> bool:
    """Return whether the finite values ascend or descend, apart from a few out of sequence."""
    values = values[np.isfinite(values)]
    if len(values) < MIN_ROW_COUNT or not _are_monotonic(np.diff(values), min_count=2):
        return False
    # Values that restart for each group also rise from most rows to the next.
    return _follows_row_index(values[_sample_indices(len(values), _MAX_SAMPLE_ROWS)])


def has_tail(values: np.ndarray) -> bool:
    """Return whether the finite values become ever sparser toward their maximum.

    Measurements such as durations do, and clock readings do not, even if they have gaps.

    >>> has_tail(np.random.default_rng(0).normal(size=500)), has_tail(np.arange(500.0))
    (True, False)
    """
    values = values[np.isfinite(values)]
    if len(values) < MIN_ROW_COUNT:
        return False
    center, *tail = np.diff(np.quantile(values, _TAIL_QUANTILES)) / np.diff(_TAIL_QUANTILES)
    return bool(
        min(tail) > _MIN_SPACING_RATIO * center
        and np.median(tail) > _MIN_MEDIAN_SPACING_RATIO * center
    )


def find_series_starts(times: np.ndarray, frame: pd.DataFrame) -> np.ndarray | None:
    """Return the rows at which `times` restart, or None if they are not in order.

    Args:
        times: One timestamp per row, in any unit. Those that are not finite are skipped.
        frame: The table. `times` may be sorted within the groups of any of its columns.

    Returns:
        Ascending row indices from 0. It is `[0]` for one series, or for interleaved ones.
    """
    if is_sorted(times):
        return np.zeros(1, int)
    rows = np.flatnonzero(np.isfinite(times))
    steps = np.diff(times[rows])
    if _are_monotonic(steps, MIN_ROW_COUNT):
        return np.append(0, rows[1:][steps * np.sign(steps).sum() < 0])
    rows = rows[rows < _MAX_SAMPLE_ROWS]
    for column_index, groups in _iter_group_columns(frame.iloc[:_MAX_SAMPLE_ROWS]):
        order = rows[np.argsort(groups[rows], kind="stable")]
        steps = np.diff(times[order])[np.diff(groups[order]) == 0]
        if _are_monotonic(steps, max(MIN_ROW_COUNT, len(rows) // 4)):
            return _find_group_starts(frame.iloc[:, column_index])
    return None


def find_dependent_series_starts(values: np.ndarray, frame: pd.DataFrame) -> np.ndarray | None:
    """Return the first row of each series, or None if successive rows are independent.

    In a time series, a row is nearer to its successor than to a row some steps later. In a table
    that is only sorted by a column or a class, both are equally near, apart from the sort key.

    Args:
        values: The parsed number columns, shape `(n_rows, n_columns)`.
        frame: The table, in whose columns sort keys and groups are searched.
    """
    starts = _find_consecutive_series_starts(values, frame)
    if starts is None and (groups := _find_alternating_groups(frame)) is not None:
        order = np.argsort(groups, kind="stable")
        if _find_consecutive_series_starts(values[order], pd.DataFrame(groups[order])) is not None:
            return np.zeros(1, int)
    return starts


def _find_alternating_groups(frame: pd.DataFrame) -> np.ndarray | None:
    """Return the codes of a column that cycles through its values, such as sensors polled in turn.

    The codes cover the first rows only. A table that is also sorted by a class gives None, since
    its class boundaries would look like dependence within each group.
    """
    is_label = [dtype.kind != "f" for dtype in frame.dtypes]
    labels = frame.iloc[:_MAX_SAMPLE_ROWS].iloc[:, is_label]
    alternating = None
    for _, groups in _iter_group_columns(labels):
        if _are_contiguous(groups):
            return None
        period = groups.max() + 1
        if np.mean(groups[period:] == groups[:-period]) > _MIN_PERIODIC_FRACTION:
            alternating = groups
    return alternating


@np.errstate(invalid="ignore", over="ignore")
def _find_consecutive_series_starts(values: np.ndarray, frame: pd.DataFrame) -> np.ndarray | None:
    """Return `find_dependent_series_starts` for series that are not interleaved."""
    n_rows, n_columns = values.shape
    long_lag = int(np.clip(n_rows // 40, _SHORT_LAG, _MAX_LONG_LAG))
    if n_rows < 2 * MIN_ROW_COUNT or not n_columns:
        return None
    block_size = int(np.clip(n_rows // 22, MIN_ROW_COUNT, _MAX_BLOCK_SIZE))
    blocks = _sample_indices((n_rows - long_lag) // block_size, _MAX_SAMPLE_ROWS // block_size)
    rows = (block_size * blocks[:, None] + np.arange(block_size)).ravel()
    # The most monotonic columns come first, so that a sort key is part of the sample.
    steps = np.nan_to_num(values[rows[::8] + 1] - values[rows[::8]])
    by_monotonicity = np.argsort(-np.abs(np.sign(steps).sum(axis=0)), kind="stable")
    columns = by_monotonicity[_sample_indices(n_columns, _MAX_SAMPLE_COLUMNS)]
    lags = np.array([0, 1, _SHORT_LAG, long_lag])
    row_indices = rows + lags[:, None]
    windows = values[row_indices[..., None], columns]
    differences = windows[1:] - windows[0]
    differences[~np.isfinite(differences)] = 0
    is_comparable = np.ones((2, len(rows)), bool)

    def find_dependent_columns(is_comparable: np.ndarray) -> np.ndarray:
        is_usable = is_comparable[0].reshape(len(blocks), block_size).all(axis=1)
        usable_blocks = windows[0].reshape(len(blocks), block_size, -1)[is_usable]
        return _run_sign_test(differences, is_comparable) | _run_block_test(usable_blocks)

    if not find_dependent_columns(is_comparable).any():
        return None

    # Rows of different groups differ more than rows of one group, with or without time order.
    group_index = None
    for column_index, groups in _iter_group_columns(frame.iloc[row_indices.T.ravel()]):
        groups = groups.reshape(len(rows), len(lags)).T
        if _are_contiguous(groups[0]) and np.mean(groups[0] == groups[1]) > 0.5:
            is_comparable &= groups[2:] == groups[0]
            group_index = column_index if group_index is None else group_index
    is_comparable, has_continuous_key = _exclude_sort_keys(differences, is_comparable)
    is_dependent = find_dependent_columns(is_comparable)
    is_varying = np.mean(differences[-1] != 0, axis=0) > 0.2
    is_varying &= _compute_monotonicity(differences[0]) <= _MAX_SERIES_MONOTONICITY
    min_count = max(1, _MIN_DEPENDENT_FRACTION * is_varying.sum())
    if has_continuous_key:
        # Any function of the sort key changes gradually too.
        is_dependent &= ~np.array([_follows_row_index(column) for column in windows[0].T])
        min_count = max(2, (is_varying.sum() + 1) / 2)
    if np.count_nonzero(is_dependent & is_varying) < min_count:
        return None
    if group_index is None:
        return np.zeros(1, int)
    return _find_group_starts(frame.iloc[:, group_index])


def _run_sign_test(differences: np.ndarray, is_comparable: np.ndarray) -> np.ndarray:
    """Return a mask of the columns whose difference at a longer lag mostly exceeds that at lag 1.

    Args:
        differences: At lag 1, the short lag and the long lag: shape `(3, n_rows, n_columns)`.
        is_comparable: The rows to test at the short and the long lag: shape `(2, n_rows)`.
    """
    successor, *later = np.abs(differences)
    is_dependent = np.zeros(successor.shape[1], bool)
    thresholds = _MIN_SHORT_LAG_STATISTIC, _MIN_LONG_LAG_STATISTIC
    for distances, mask, threshold in zip(later, is_comparable, thresholds, strict=True):
        if count := np.count_nonzero(mask):
            statistic = mask @ np.sign(distances - successor) / count
            is_dependent |= statistic > max(threshold, _MIN_Z_SCORE / np.sqrt(count))
    return is_dependent


def _run_block_test(blocks: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that are autocorrelated within most blocks of rows.

    It finds a slow drift under measurement noise. A class boundary affects one block only.

    Args:
        blocks: Shape `(n_blocks, block_size, n_columns)`.
    """
    n_blocks, block_size, _ = blocks.shape
    is_finite = np.isfinite(blocks)
    means = blocks.sum(axis=1, where=is_finite) / is_finite.sum(axis=1)
    centered = np.where(is_finite, blocks - means[:, None], 0)
    covariances = (centered[:, 1:] * centered[:, :-1]).sum(axis=1)
    # Independent rows exceed this autocorrelation in a quarter of the blocks.
    upper_quartile = 0.67 / np.sqrt(block_size) - 1 / block_size
    is_varying = (blocks != blocks[:, :1]).any(axis=1)
    counts = (is_varying & (covariances > upper_quartile * (centered**2).sum(axis=1))).sum(axis=0)
    significant_count = n_blocks / 4 + _MIN_Z_SCORE * np.sqrt(n_blocks * 3 / 16)
    return counts > max(significant_count, _MIN_AUTOCORRELATED_BLOCK_FRACTION * n_blocks)


def _exclude_sort_keys(
    differences: np.ndarray, is_comparable: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Restrict `is_comparable` to rows that tie on each discrete sort key, primary key first.

    Returns:
        The restricted mask, and whether the rows that tie are sorted by a continuous column.
    """
    while True:
        steps = differences[0, is_comparable[0]]
        keys = np.flatnonzero((steps < 0).any(axis=0) != (steps > 0).any(axis=0))
        steps = np.abs(steps[:, keys])
        is_discrete = np.count_nonzero(steps, axis=0) < len(steps) / 2
        if not is_discrete.any():
            # Even steps indicate a clock and not a sort key.
            return is_comparable, any(np.ptp(column) > column.max() / 2 for column in steps.T)
        ties = (differences[:, :, keys[is_discrete]] == 0).all(axis=2)
        is_comparable = is_comparable & ties[0] & ties[1:]


def _follows_row_index(values: np.ndarray) -> bool:
    """Return whether the rank correlation of the finite values with their index is strong."""
    ranks = pd.Series(values[np.isfinite(values)]).rank().to_numpy()
    if len(ranks) < 2 or not np.ptp(ranks):
        return False
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > 0.9)


def _iter_group_columns(frame: pd.DataFrame) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index and the group codes of each column that has repeated, differing values."""
    floats_last = np.argsort([dtype.kind == "f" for dtype in frame.dtypes], kind="stable")
    for index in floats_last[:_MAX_SAMPLE_COLUMNS].tolist():
        groups, cells = factorize_cells(frame.iloc[:, index])
        if 1 < len(cells) <= len(frame) / 2:
            yield index, groups


def _find_group_starts(series: pd.Series) -> np.ndarray:
    groups, _ = factorize_cells(series)
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    return starts if _are_contiguous(groups) else starts[:1]


def _are_contiguous(groups: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.diff(groups)) < len(np.unique(groups)))


def _compute_monotonicity(steps: np.ndarray) -> np.ndarray:
    """Return the absolute mean sign of the nonzero steps along the first axis."""
    return np.abs(np.sign(steps).sum(axis=0)) / np.maximum(1, np.count_nonzero(steps, axis=0))


def _are_monotonic(steps: np.ndarray, min_count: int) -> bool:
    is_monotonic = _compute_monotonicity(steps) > _MIN_MONOTONICITY
    return bool(is_monotonic and np.count_nonzero(steps) >= min_count)


def _sample_indices(count: int, max_count: int) -> np.ndarray:
    size = min(count, max_count)
    return np.arange(size) * count // size
