"""The measurements: which processes each one starts, and which quantities it reports."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.growth.launcher import Launcher

COLD_START = "Process start to fitted, s"
WARM_START = "Process start to fitted with a warm cache, s"
_MAX_PYOD_ROWS = 200_000


class Case(NamedTuple):
    """An estimator, the shape of its training table, and the number of rows to score."""

    method: str
    n_rows: int
    n_columns: int
    n_scored_rows: int


class Measurement(NamedTuple):
    """A function from a checkout's launcher and a case to named quantities, with its defaults.

    `n_scored_rows` is None to score as many rows as the training table has.
    """

    description: str
    measure: Callable[[Launcher, Case], dict[str, float]]
    shapes: Sequence[tuple[int, int]]
    n_scored_rows: int | None = None


def _measure_start(launcher: Launcher, case: Case) -> dict[str, float]:
    run_fit = partial(
        launcher.run_probe, method=case.method, n_rows=case.n_rows, n_columns=case.n_columns
    )
    cold = run_fit("time_two_fits")
    with tempfile.TemporaryDirectory() as cache_directory:
        run_fit("time_fit", cache_directory)
        warm = run_fit("time_fit", cache_directory)
    return {
        COLD_START: cold["fitted_time"] - cold["launch_time"],
        WARM_START: warm["fitted_time"] - warm["launch_time"],
        "Next table's fit, s": cold["next_fit_s"],
        "Next table's compilations": cold["next_compilations"],
    }


def _measure_scoring(launcher: Launcher, case: Case, with_torch: bool = False) -> dict[str, float]:
    result = launcher.run_probe("time_scoring", n_repeats=3, **case._asdict())
    rate = case.n_scored_rows / result["repeat_score_s"]
    quantities = {
        "First fit, s": result["fit_s"],
        "First scoring, s": result["score_s"],
        "Repeated scoring, rows/s": rate,
    }
    if with_torch:
        knn_result = launcher.run_probe(
            "time_torch_knn",
            n_rows=result["n_stored_rows"],
            n_columns=case.n_columns,
            n_scored_rows=case.n_scored_rows,
            device="cuda" if result["is_gpu"] else "cpu",
        )
        name = f"PyTorch kNN on the {'GPU' if result['is_gpu'] else 'CPU'}"
        quantities |= _compare_rates(rate, name, case.n_scored_rows / knn_result["score_s"])
    return quantities


def _measure_single_row(launcher: Launcher, case: Case) -> dict[str, float]:
    result = launcher.run_probe(
        "time_single_row", method=case.method, n_rows=case.n_rows, n_columns=case.n_columns
    )
    return {"anomaly_score, ms": 1e3 * result["score_s"], "reasons, ms": 1e3 * result["reasons_s"]}


def _measure_shape(launcher: Launcher, case: Case) -> dict[str, float]:
    result = launcher.run_probe("time_scoring", n_repeats=0, **case._asdict())
    return {"Fit, s": result["fit_s"], "Score, s": result["score_s"], "Peak MB": result["peak_mb"]}


def _measure_agreement(launcher: Launcher, case: Case) -> dict[str, float]:
    result = launcher.run_probe("compare_with_cpu", **case._asdict())
    return {
        "Median difference": result["median"],
        "99.9th percentile": result["tail"],
        "Maximum": result["max"],
    }


def _measure_throughput(launcher: Launcher, case: Case) -> dict[str, float]:
    def get_csv_path(n_rows: int, seed: int) -> Path:
        path = launcher.work_directory / f"{n_rows}x{case.n_columns}-{seed}.csv"
        if not path.exists():
            launcher.run_probe(
                "write_csv", path=str(path), n_rows=n_rows, n_columns=case.n_columns, seed=seed
            )
        return path

    train_path, test_path = get_csv_path(case.n_rows, 0), get_csv_path(case.n_scored_rows, 1)
    with tempfile.TemporaryDirectory() as directory:
        model_path, scores_path = Path(directory, "model"), Path(directory, "scores.csv")
        fitting = launcher.run_agni("fit", train_path, "-o", model_path, "--method", case.method)
        scoring = launcher.run_agni("score", model_path, test_path, "-o", scores_path)
    n_knn_rows = min(case.n_scored_rows, _MAX_PYOD_ROWS)
    knn_result = launcher.run_probe(
        "time_pyod_knn", path=str(train_path), n_columns=case.n_columns, n_scored_rows=n_knn_rows
    )
    rate = case.n_scored_rows / scoring.seconds
    return {
        "agni fit, s": fitting.seconds,
        "agni score, s": scoring.seconds,
        "agni score, peak MB": scoring.peak_megabytes,
        "agni score, rows/s": rate,
    } | _compare_rates(rate, "PyOD's KNN", n_knn_rows / knn_result["score_s"])


def _compare_rates(rate: float, reference_name: str, reference_rate: float) -> dict[str, float]:
    return {
        f"{reference_name}, rows/s": reference_rate,
        f"rows/s relative to {reference_name}": rate / reference_rate,
    }


MEASUREMENTS = {
    "start": Measurement(
        "process start to fitted, without and with a cache; then a table 3 columns wider",
        _measure_start,
        [(1_000, 20)],
    ),
    "score": Measurement("anomaly_score on an array", _measure_scoring, [(30_000, 20)], 50_000),
    "row": Measurement(
        "one frame row through anomaly_score and reasons", _measure_single_row, [(1_000, 20)]
    ),
    "shapes": Measurement(
        "fit, scoring and peak memory, from 5 to 1,500 columns and 300 to 1,000,000 rows",
        _measure_shape,
        [
            (300, 20),
            (10_000, 5),
            (10_000, 20),
            (10_000, 150),
            (10_000, 1_500),
            (100_000, 20),
            (1_000_000, 20),
        ],
    ),
    "throughput": Measurement(
        "agni score on a large CSV file, beside PyOD's KNN",
        _measure_throughput,
        [(50_000, 20)],
        5_000_000,
    ),
    "gpu": Measurement(
        "a cold fit, and scoring beside an exact kNN in PyTorch on the same device",
        partial(_measure_scoring, with_torch=True),
        [(50_000, 20)],
        1_000_000,
    ),
    "agreement": Measurement(
        "one model's scores on an accelerator and a CPU, in standard deviations of a score",
        _measure_agreement,
        [(50_000, 20)],
        20_000,
    ),
}
