"""Records of finished runs on disk."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from benchmarks.harness.jobs import Record
from oneclass_jax.io.atomic import write_atomically


class RecordStore:
    """A directory with one JSON file per run, named by the run's key."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def save_record(self, record: Record) -> None:
        """Write `record` atomically under `record["key"]`."""
        write_atomically(self._get_path(record["key"]), json.dumps(record).encode())

    def load_records(self, keys: Iterable[str]) -> dict[str, Record]:
        """Return the records for `keys`, omitting absent and corrupt files."""
        records = {}
        for key in keys:
            with suppress(FileNotFoundError, ValueError):
                records[key] = json.loads(self._get_path(key).read_bytes())
        return records

    def _get_path(self, key: str) -> Path:
        return self.directory / f"{key}.json"
