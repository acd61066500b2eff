"""The named data sets, their published files and the suites that they form."""

import csv
import hashlib
from dataclasses import dataclass
from pathlib import Path

_GITHUB_URL = "https://raw.githubusercontent.com"
BASE_URLS = {
    "ADBench": f"{_GITHUB_URL}/Minqi824/ADBench/3dac8221081e190f157d78e93bfa8867f90d0965"
    "/adbench/datasets/Classical",
    "ODDS": f"{_GITHUB_URL}/yzhao062/pyod/34f7996effac700a5166d882d5e94c6e6078fae3/notebooks/data",
}

# Tasks on scikit-learn's bundled data, as name: (loader in sklearn.datasets, anomalous class).
BUILTIN_DATASETS = {
    "builtin-wine": ("load_wine", 2),
    "builtin-breast-cancer": ("load_breast_cancer", 0),
    "builtin-digits": ("load_digits", 9),
}


@dataclass(frozen=True)
class CatalogEntry:
    """Metadata of one published file."""

    name: str
    origin: str
    file_name: str
    n_rows: int
    n_columns: int
    n_anomalies: int
    git_blob: str
    sha256: str

    def matches_content(self, content: bytes) -> bool:
        """Return whether `content` has the hashes of the published file."""
        sha256 = hashlib.sha256(content).hexdigest()
        return compute_git_blob_id(content) == self.git_blob and sha256 == self.sha256


def compute_git_blob_id(content: bytes) -> str:
    """Return the output of `git hash-object`, which a commit's tree lists for each file."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _read_catalog() -> dict[str, CatalogEntry]:
    records = csv.reader(Path(__file__).with_suffix(".csv").read_text().splitlines()[1:])
    return {
        name: CatalogEntry(name, origin, file, int(n_rows), int(width), int(n_anomalies), *hashes)
        for name, origin, file, n_rows, width, n_anomalies, *hashes in records
    }


CATALOG = _read_catalog()

_ADBENCH = [entry.name for entry in CATALOG.values() if entry.origin == "ADBench"]
_TUNING = [
    "annthyroid", "cardio", "celeba", "fault", "glass", "landsat", "magic.gamma",
    "mnist", "pageblocks", "pima", "shuttle", "stamps", "vowels", "wdbc",
]  # fmt: skip
_SAME_SOURCE_AS_TUNING = ["cardiotocography", "satellite", "satimage-2", "thyroid"]
_DISENT_SUITE = [
    "arrhythmia", "breastw", "campaign", "cardio", "cardiotocography", "census", "fraud",
    "glass-odds", "ionosphere-odds", "mammography", "nslkdd", "optdigits", "pendigits", "pima",
    "satellite", "satimage-2", "shuttle", "thyroid", "wbc-odds", "wine",
]  # fmt: skip

SUITES = {
    "adbench": _ADBENCH,
    "tuning": _TUNING,
    "held-out": [name for name in _ADBENCH if name not in _TUNING + _SAME_SOURCE_AS_TUNING],
    "disent-suite": _DISENT_SUITE,
    "builtin": list(BUILTIN_DATASETS),
}
