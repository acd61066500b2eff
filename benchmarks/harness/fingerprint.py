"""Hashes and library versions that identify a stored result."""

import hashlib
import json
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path


def compute_fingerprint(description: object) -> str:
    """Return a short hash of a JSON-serializable value, independent of its key order."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:24]


def hash_source_files(paths: Iterable[Path]) -> str:
    """Return a hash of the files' contents, independent of their location and order."""
    return compute_fingerprint(sorted(path.read_text(encoding="utf-8") for path in paths))


def get_versions(*libraries: str) -> dict[str, str]:
    """Return the versions of `libraries` and of those that every result depends on.

    Raises:
        PackageNotFoundError: If a library is not installed.
    """
    return {name: version(name) for name in ("numpy", "scipy", "scikit-learn", *libraries)}
