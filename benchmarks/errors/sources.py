"""Builds the benchmark's tables from generators and CSV files."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import UsageError
from benchmarks.errors.columns import round_trip_csv
from benchmarks.errors.injection import DirtyTable, inject_errors
from benchmarks.errors.tables import reporting, tuning

SUITES = {"tuning": list(tuning.GENERATORS), "reporting": list(reporting.GENERATORS)}
GENERATORS = tuning.GENERATORS | reporting.GENERATORS
_MIN_ROWS = 100


def generate_dirty_table(name: str, seed: int) -> DirtyTable:
    """Generate the table `name` and inject errors, with the generator's relations as partners."""
    frame, relations = GENERATORS[name](np.random.default_rng(seed))
    return inject_errors(round_trip_csv(frame), seed, [names.split() for names in relations])


def read_dirty_table(path: Path, key_path: Path | None, seed: int) -> DirtyTable:
    """Read a CSV file with the key of its errors or, if `key_path` is None, inject errors."""
    frame = _read_csv(path)
    if len(frame) < _MIN_ROWS:
        raise UsageError(f"{path} has {len(frame)} rows; at least {_MIN_ROWS} are needed")
    if key_path:
        table = DirtyTable(frame, _read_key(key_path, len(frame)))
    else:
        table = inject_errors(frame, seed)
    if table.key.empty:
        raise UsageError(f"{key_path} lists no error" if key_path else f"no error kind fits {path}")
    return table


def _read_key(path: Path, n_rows: int) -> pd.DataFrame:
    key = _read_csv(path)
    if "kind" not in key.columns[1:]:
        raise UsageError(f"{path} needs row indices in its first column, and a column 'kind'")
    key = key.dropna(subset="kind")
    rows = key.iloc[:, 0]
    if not (rows.is_unique and rows.isin(range(n_rows)).all()):
        raise UsageError(
            f"the first column of {path} needs distinct indices from 0 to {n_rows - 1}"
        )
    key = key.reindex(columns=["kind", "column", "partners"]).assign(row=rows.astype(int))
    partners = [tuple(text.split("|")) if pd.notna(text) else () for text in key["partners"]]
    return key.assign(partners=partners).reset_index(drop=True)


def _read_csv(path: Path) -> pd.DataFrame:
    try:
        return pd.read_csv(path, low_memory=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
