"""Formats the measurements as the Markdown tables of the documentation."""

from collections.abc import Iterator

import pandas as pd
from scipy.stats import gmean

from benchmarks.common import format_markdown_table

_METHOD_NAMES = {"agni": "AGNI", "disent": "Disent-AD"}
_TASK_TITLES = {
    "train": "training, ms per step of {seeds}",
    "score": "scoring, ms per 1,000 rows",
    "row": "one row, ms",
}
_HEADER = (
    "Shape",
    "JAX",
    "PyTorch",
    "Ratio (range)",
    "PyTorch's best",
    "To eager / compiled",
    "Compile s",
    "Peak MB",
    "% of peak",
)


def format_speed_tables(results: pd.DataFrame) -> Iterator[str]:
    """Yield a heading, a summary and a table for each method, task and seed count in `results`."""
    groups = results.groupby(["method", "task", "n_seeds"], sort=False)
    for (method, task, n_seeds), cases in groups:
        title = _TASK_TITLES[task].format(seeds="1 seed" if n_seeds == 1 else f"{n_seeds} seeds")
        ratios = cases["ratio"]
        yield f"### {_METHOD_NAMES[method]} {title}\n"
        yield f"Geometric mean **{gmean(ratios):.2f}x**, lowest {ratios.min():.2f}x.\n"
        yield format_markdown_table(_HEADER, [_format_row(case) for _, case in cases.iterrows()])


def _format_row(case: pd.Series) -> list[str]:
    shape = f"{case.n_columns} columns"
    if case.task == "train":
        shape = f"{case.batch_size} x {case.n_columns}"
    scale = 1e6 if case.task == "score" else 1e3
    return [
        shape + ", patches" * case.has_patches + ", random" * case.is_random_shape,
        *(f"{float(f'{seconds * scale:.3g}'):,g}" for seconds in (case.jax_s, case.torch_s)),
        f"**{case.ratio:.2f}** ({case.min_ratio:.2f} to {case.max_ratio:.2f})",
        case.torch_best,
        _format_pair(case.eager_ratio, case.compiled_ratio, n_digits=1),
        _format_pair(case.jax_compile_s, case.torch_compile_s),
        _format_pair(case.jax_mb, case.torch_mb),
        _format_pair(100 * case.jax_peak_fraction, 100 * case.torch_peak_fraction),
    ]


def _format_pair(first: float, second: float, n_digits: int = 0) -> str:
    return " / ".join("-" if pd.isna(x) else f"{x:.{n_digits}f}" for x in (first, second))
