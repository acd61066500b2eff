"""Reading and validation of data set files."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import scipy.io

from benchmarks.common import UsageError
from benchmarks.data.splits import LabeledTable


def list_npz_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or the non-hidden `.npz` files directly in it, sorted.

    Raises:
        UsageError: If `path` does not exist, or is a directory without `.npz` files.
    """
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    if files := sorted(path.glob("[!.]*.npz", case_sensitive=False)):
        return files
    raise UsageError(f"the directory {path} contains no .npz file")


def read_table(path: Path) -> LabeledTable:
    """Read the features `X` and the labels `y` from an `.npz` or `.mat` file.

    Raises:
        ValueError: If the file is corrupt, `X` is not a matrix of finite numbers, or `y` is not
            one label per row with both 0 (normal) and 1 (anomaly). The message names the file.
    """
    try:
        rows, labels = _read_arrays(path)
        _check_arrays(rows, labels)
    except (ValueError, zipfile.BadZipFile, zlib.error, scipy.io.matlab.MatReadError) as error:
        raise ValueError(f"cannot use {path}: {error}") from error
    return LabeledTable(rows, labels.ravel() == 1)


def _read_arrays(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with path.open("rb") as file:
        if path.suffix == ".mat":
            arrays = scipy.io.loadmat(file)
        elif zipfile.is_zipfile(file):
            file.seek(0)
            arrays = np.load(file, allow_pickle=False)
        else:
            raise ValueError("not a complete .npz archive; write one with np.savez(path, X=X, y=y)")
        if "X" not in arrays or "y" not in arrays:
            raise ValueError(f"expected arrays named X and y, got {list(arrays)}")
        return arrays["X"], arrays["y"]


def _check_arrays(rows: np.ndarray, labels: np.ndarray) -> None:
    if rows.ndim != 2 or not rows.size or labels.squeeze().shape != rows.shape[:1]:
        raise ValueError(
            "expected X of shape (n_rows, n_columns) and y of shape (n_rows,), "
            f"got {rows.shape} and {labels.shape}"
        )
    if rows.dtype.kind not in "biuf":
        raise ValueError(f"X must be numeric, got dtype {rows.dtype}")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise ValueError(f"X must be finite, got X[{row}, {column}] = {rows[row, column]}")
    if (classes := np.unique(labels).tolist()) != [0, 1]:
        raise ValueError(f"y must have both 0 (normal) and 1 (anomaly) only, got {classes[:5]}")
