"""Resolution of data set and suite names to labeled tables."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import sklearn.datasets

from benchmarks.common import UsageError, wrap_text
from benchmarks.data.catalog import (
    BUILTIN_DATASETS,
    CATALOG,
    SUITES,
    CatalogEntry,
    compute_git_blob_id,
)
from benchmarks.data.download import DatasetUnavailableError, Downloader
from benchmarks.data.files import list_npz_files, read_table
from benchmarks.data.splits import LabeledTable

_MISSING_FILES_HINT = (
    "copy the files of adbench/datasets/Classical in github.com/Minqi824/ADBench to a directory "
    "and pass it as --data-dir or ADBENCH_DIR (other data sets: docs/benchmark.md)"
)


@dataclass(frozen=True)
class Dataset:
    """An available data set. `load_table` reads it when a job needs it."""

    name: str
    source: str
    content_hash: str
    expected_shape: tuple[int, int]
    load_table: Callable[[], LabeledTable]


def collect_datasets(
    requested: Sequence[str | Path] | None, directories: Sequence[Path], mirror_url: str | None
) -> tuple[list[Dataset], dict[str, str]]:
    """Locate the requested data sets.

    Args:
        requested: Names of data sets and suites, and paths of `.npz` files or of directories of
            them. None selects all of ADBench, or the builtin data sets if none is available.
        directories: Directories to search. If empty, the files are downloaded.
        mirror_url: Base URL to download from instead of each data set's origin.

    Returns:
        The available data sets, and the cause for each unavailable one, by name.

    Raises:
        UsageError: If a data set requested by name is unavailable, all requested ones are, or a
            path does not hold valid data sets.
    """
    locate = partial(_find_file, directories) if directories else Downloader(mirror_url).fetch_file
    items = requested or ["adbench"]
    names = [name for item in items if isinstance(item, str) for name in SUITES.get(item, [item])]
    datasets, missing = _open_user_datasets([item for item in items if isinstance(item, Path)]), {}
    for name in dict.fromkeys(names):
        try:
            if name in BUILTIN_DATASETS:
                datasets.append(_open_builtin_dataset(name))
            else:
                datasets.append(_open_catalog_dataset(CATALOG[name], locate(CATALOG[name])))
        except DatasetUnavailableError as error:
            if requested and name in requested:
                raise UsageError(
                    f"{name} ({CATALOG[name].file_name}) is missing: {error}; {_MISSING_FILES_HINT}"
                ) from error
            missing[name] = str(error)
    if datasets:
        return datasets, missing
    cause = f"none of the data sets is available ({missing[names[0]]}); {_MISSING_FILES_HINT}"
    if requested:
        raise UsageError(cause)
    notice = f"Running the builtin data sets, which are not ADBench's, because {cause}."
    print(wrap_text(notice), file=sys.stderr)
    return [_open_builtin_dataset(name) for name in BUILTIN_DATASETS], missing


def _open_user_datasets(paths: Sequence[Path]) -> list[Dataset]:
    """Validate each file now, so that a bad one is reported before any work starts."""
    files = {file.resolve(): file for path in paths for file in list_npz_files(path)}.values()
    # A catalog name would give the file that data set's suites, settings and published results.
    name_counts = Counter([*CATALOG, *BUILTIN_DATASETS, *(file.stem for file in files)])
    datasets = []
    for file in files:
        try:
            shape = read_table(file).rows.shape
        except (OSError, ValueError) as error:
            raise UsageError(str(error)) from error
        name = file.stem if name_counts[file.stem] == 1 else str(file)
        content_hash = compute_git_blob_id(file.read_bytes())
        source = f"local {file.name}"
        datasets.append(Dataset(name, source, content_hash, shape, partial(read_table, file)))
    return datasets


def _find_file(directories: Sequence[Path], entry: CatalogEntry) -> Path:
    name = entry.file_name
    for directory in directories:
        for path in [*directory.glob(name), *sorted(directory.glob(f"*/{name}"))]:
            return path
    raise DatasetUnavailableError(f"not in {' or '.join(map(str, directories))}")


def _open_catalog_dataset(entry: CatalogEntry, path: Path) -> Dataset:
    content = path.read_bytes()
    source, content_hash = f"{entry.origin} {entry.file_name}", entry.git_blob
    if not entry.matches_content(content):
        print(f"Note: {path} differs from the {entry.origin} file of that name.", file=sys.stderr)
        source, content_hash = f"local {entry.file_name}", compute_git_blob_id(content)
    shape = (entry.n_rows, entry.n_columns)
    return Dataset(entry.name, source, content_hash, shape, partial(read_table, path))


def _open_builtin_dataset(name: str) -> Dataset:
    loader_name, anomalous_class = BUILTIN_DATASETS[name]
    rows, classes = getattr(sklearn.datasets, loader_name)(return_X_y=True)
    table = LabeledTable(rows, classes == anomalous_class)
    content_hash = compute_git_blob_id(rows.tobytes() + table.is_anomaly.tobytes())
    return Dataset(name, "scikit-learn", content_hash, rows.shape, lambda: table)
