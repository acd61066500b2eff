"""Functions that `Launcher.run_probe` runs, each in a fresh process, on the public API.

Each imports its libraries itself, so a process loads only what it measures and the checkout to
measure is already on `sys.path`.
"""

import json
import pkgutil
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.data.synthetic import generate_factor_table

ESTIMATORS = {"agni": "agni_jax:AGNI", "disent": "disent_jax:DisentAD"}

_COMPILATION_EVENT = "/jax/core/compile/backend_compile_duration"
_CSV_CHUNK_ROWS = 100_000
_N_SINGLE_ROWS = 31
_N_NEIGHBORS = 5
_TORCH_CHUNK_ROWS = (256, 2_048, 16_384)


def time_fit(method: str, n_rows: int, n_columns: int) -> dict[str, float]:
    """Fit once, and return the `time.time()` at which the fit ended as `fitted_time`."""
    _build_detector(method).fit(generate_factor_table(n_rows, n_columns, seed=0))
    return {"fitted_time": time.time()}


def time_two_fits(method: str, n_rows: int, n_columns: int) -> dict[str, float]:
    """Run `time_fit`, then time a new detector on 3 more columns and 10% fewer rows."""
    result = time_fit(method, n_rows, n_columns)
    import jax

    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration_secs, **_: events.append(event)
    )
    rows = generate_factor_table(n_rows * 9 // 10, n_columns + 3, seed=1)
    fit_s = _time_call(_build_detector(method).fit, rows)
    return result | {"next_fit_s": fit_s, "next_compilations": events.count(_COMPILATION_EVENT)}


def time_scoring(
    method: str, n_rows: int, n_columns: int, n_scored_rows: int, n_repeats: int
) -> dict[str, float]:
    """Time the first fit, the first `anomaly_score` and the median of `n_repeats` further calls."""
    import jax

    detector = _build_detector(method)
    result = {"fit_s": _time_call(detector.fit, generate_factor_table(n_rows, n_columns, seed=0))}
    rows = generate_factor_table(n_scored_rows, n_columns, seed=1)
    result["score_s"] = _time_call(detector.anomaly_score, rows)
    if n_repeats:
        result["repeat_score_s"] = _time_median(detector.anomaly_score, [rows] * n_repeats)
    n_stored_rows = min(n_rows, detector.settings()["max_stored"])
    return result | {"n_stored_rows": n_stored_rows, "is_gpu": jax.default_backend() == "gpu"}


def time_single_row(method: str, n_rows: int, n_columns: int) -> dict[str, float]:
    """Return the median times of `anomaly_score` and `reasons` on distinct one-row frames."""
    import pandas as pd

    from oneclass_jax.reasons import reasons

    def generate_frame(n_frame_rows: int, seed: int) -> pd.DataFrame:
        return pd.DataFrame(generate_factor_table(n_frame_rows, n_columns, seed)).add_prefix("c")

    detector = _build_detector(method).fit(generate_frame(n_rows, seed=0))
    frames = [generate_frame(1, seed + 1) for seed in range(_N_SINGLE_ROWS)]
    return {
        "score_s": _time_median(detector.anomaly_score, frames),
        "reasons_s": _time_median(partial(reasons, detector), frames),
    }


def compare_with_cpu(
    method: str, n_rows: int, n_columns: int, n_scored_rows: int
) -> dict[str, float]:
    """Score one model on the default devices and on the CPU, in standard deviations of a score."""
    import jax

    from oneclass_jax import use_devices

    detector = _build_detector(method).fit(generate_factor_table(n_rows, n_columns, seed=0))
    rows = generate_factor_table(n_scored_rows, n_columns, seed=1)
    scores = detector.anomaly_score(rows)
    with use_devices(jax.devices("cpu")):
        errors = np.abs(detector.anomaly_score(rows) - scores) / scores.std()
    return {"median": np.median(errors), "tail": np.quantile(errors, 0.999), "max": errors.max()}


def write_csv(path: str, n_rows: int, n_columns: int, seed: int) -> dict[str, float]:
    """Write a synthetic table with 4 decimals to `path`, one chunk at a time."""
    import pyarrow as pa
    import pyarrow.csv

    schema = pa.schema((f"c{column}", pa.float64()) for column in range(n_columns))
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for start in range(0, n_rows, _CSV_CHUNK_ROWS):
            n_chunk_rows = min(_CSV_CHUNK_ROWS, n_rows - start)
            rows = generate_factor_table(n_chunk_rows, n_columns, seed + start)
            writer.write(pa.table(list(rows.round(4).T), schema=schema))
    return {}


def time_pyod_knn(path: str, n_columns: int, n_scored_rows: int) -> dict[str, float]:
    """Fit PyOD's KNN on the CSV file `path`, and time it on all cores on an array in memory."""
    from pyod.models.knn import KNN

    detector = KNN(n_jobs=-1).fit(np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2))
    rows = generate_factor_table(n_scored_rows, n_columns, seed=1)
    return {"score_s": _time_call(detector.decision_function, rows)}


def time_torch_knn(
    n_rows: int, n_columns: int, n_scored_rows: int, device: str
) -> dict[str, float]:
    """Time an exact kNN from host array to host scores, at its fastest chunk size."""
    stored_rows = generate_factor_table(n_rows, n_columns, seed=0)
    rows = generate_factor_table(n_scored_rows, n_columns, seed=1)
    scorers = [build_torch_knn(stored_rows, device, size) for size in _TORCH_CHUNK_ROWS]
    return {"score_s": min(_time_median(scorer, [rows] * 3) for scorer in scorers)}


def build_torch_knn(
    stored_rows: np.ndarray, device: str, n_chunk_rows: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from rows to their mean distance to the 5 nearest `stored_rows`.

    The stored rows stay on `device`. A call makes one transfer in each direction, and one
    float32 matrix product and one top-k selection per chunk of `n_chunk_rows`.
    """
    import torch

    stored = torch.as_tensor(stored_rows, dtype=torch.float32, device=device)
    # With a column of ones on the queries, the product includes the stored rows' squared norms.
    weights = torch.cat([-2 * stored, stored.square().sum(1, keepdim=True)], dim=1).T

    @torch.inference_mode()
    def compute_scores(rows: np.ndarray) -> np.ndarray:
        queries = torch.from_numpy(rows).to(device).float()
        chunks = torch.nn.functional.pad(queries, (0, 1), value=1).split(n_chunk_rows)
        nearest = torch.cat(
            [
                (chunk @ weights).topk(_N_NEIGHBORS, largest=False, sorted=False)[0]
                for chunk in chunks
            ]
        )
        squared_distances = nearest + queries.square().sum(1, keepdim=True)
        return squared_distances.clamp(min=0).sqrt().mean(1).cpu().numpy()

    return compute_scores


def _build_detector(method: str) -> Any:
    return pkgutil.resolve_name(ESTIMATORS[method])(random_state=0)


def _time_call(function: Callable[[Any], Any], argument: Any) -> float:
    start_time = time.perf_counter()
    function(argument)
    return time.perf_counter() - start_time


def _time_median(function: Callable[[Any], Any], arguments: list[Any]) -> float:
    return statistics.median(_time_call(function, argument) for argument in arguments)


def _run_request(request: str) -> None:
    name, arguments, checkout, configures_runtime = json.loads(request)
    sys.path.insert(0, checkout)
    if configures_runtime and "method" in arguments:
        pkgutil.resolve_name("oneclass_jax.runtime:configure")()
    print(json.dumps(globals()[name](**arguments)))


if __name__ == "__main__":
    _run_request(sys.argv[1])
