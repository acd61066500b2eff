"""The results of a command and their output files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from benchmarks.harness.jobs import Job, Record
from benchmarks.harness.metrics import ALARM_RATES, METRICS
from benchmarks.harness.runner import Failure
from oneclass_jax.io.atomic import write_atomically

RUN_COLUMNS = ["dataset", "method", "protocol", "seed"]
RESULT_COLUMNS = [*RUN_COLUMNS, *METRICS, "fit_s", "score_s"]


@dataclass(frozen=True)
class Results:
    """The outcome of one command.

    Attributes:
        jobs: All requested jobs.
        records: The finished runs, in the order of `jobs`.
        failures: The jobs that raised an exception.
        missing: The cause for each unavailable data set, by name.
    """

    jobs: Sequence[Job]
    records: Sequence[Record]
    failures: Sequence[Failure]
    missing: Mapping[str, str]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """`records` as a frame with one row per run."""
        columns = [*RESULT_COLUMNS, *ALARM_RATES, "shape", "train_shape", "resumed"]
        return pd.DataFrame(self.records, columns=columns)

    def write_files(self, directory: Path) -> None:
        """Write `results.csv`, `alarms.csv` and `results.json` in `directory`."""
        alarms = self.runs[[*RUN_COLUMNS, *ALARM_RATES]].dropna()
        details = {"runs": self.records, "failures": self.failures, "missing": self.missing}
        for name, text in {
            "results.csv": self.runs[RESULT_COLUMNS].to_csv(index=False),
            "alarms.csv": alarms.to_csv(index=False),
            "results.json": json.dumps(details, indent=1),
        }.items():
            write_atomically(directory / name, text.encode())
