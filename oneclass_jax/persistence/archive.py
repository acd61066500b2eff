"""The model file: a zip archive of `model.json` and an Orbax checkpoint. Nothing is pickled."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

from oneclass_jax.checkpoint import read_arrays, write_arrays
from oneclass_jax.io.atomic import check_overwritable, open_atomic, open_temporary_directory

FORMAT = 3

_LIBRARY = "agni-jax"
_METADATA_FILE, _ARRAYS_DIRECTORY = "model.json", "arrays"
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ValueError)


def check_model_path(path: str | os.PathLike) -> None:
    """Raise `OSError` unless `path` is writable and is absent, empty or a model."""
    check_overwritable(path, "a model", _is_model)


def write_archive(path: str | os.PathLike, metadata: dict, arrays: dict) -> None:
    """Write JSON `metadata` and nested `arrays` atomically. Raises as `check_model_path` does."""
    check_model_path(path)
    text = json.dumps({"library": _LIBRARY, "format": FORMAT, **metadata}, default=_convert_to_json)
    with open_temporary_directory() as directory:
        write_arrays(directory / _ARRAYS_DIRECTORY, arrays)
        for marker in directory.rglob("commit_success.txt"):
            marker.write_text("")  # It contains the temporary path, which may include a user name.
        (directory / _METADATA_FILE).write_text(text)
        with open_atomic(path) as stream, zipfile.ZipFile(stream, "w") as archive:
            for entry in sorted(directory.rglob("*")):
                archive.write(entry, entry.relative_to(directory))


def read_archive(path: str | os.PathLike) -> tuple[dict, dict]:
    """Return the metadata and the arrays.

    Raises:
        ValueError: If the file is not a model, is corrupt, or has a newer format.
    """
    metadata = _read_metadata(path)
    if metadata["format"] > FORMAT:
        raise ValueError(
            f"{path} is a model of format {metadata['format']}, and this version reads up to "
            f"{FORMAT}: upgrade {_LIBRARY}"
        )
    with open_temporary_directory() as directory:
        try:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(directory)
            return metadata, read_arrays(directory / _ARRAYS_DIRECTORY)
        except (*_READ_ERRORS, FileNotFoundError) as error:
            raise ValueError(f"{path} is a damaged model: its arrays cannot be read") from error


def _read_metadata(path: str | os.PathLike) -> dict:
    try:
        with zipfile.ZipFile(path) as archive:
            metadata = json.loads(archive.read(_METADATA_FILE))
        if metadata["library"] == _LIBRARY and isinstance(metadata["format"], int):
            return metadata
    except (*_READ_ERRORS, TypeError, IsADirectoryError):
        pass
    raise ValueError(f"{path} is not an {_LIBRARY} model, or it is truncated or damaged")


def _is_model(path: Path) -> bool:
    try:
        return bool(_read_metadata(path))
    except ValueError:
        return False


def _convert_to_json(value: Any) -> Any:
    """Convert a NumPy scalar to a Python scalar, and a column name of any other type to text."""
    return value.item() if hasattr(value, "item") else str(value)
