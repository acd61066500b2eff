"""`agni demo`: run `fit` and `score` on generated data."""

import logging
import shlex
from argparse import Namespace
from pathlib import Path

import pandas as pd

from agni_jax.cli.arguments import parse_arguments
from agni_jax.cli.commands.fit import run_fit
from agni_jax.cli.commands.score import run_score
from agni_jax.cli.console import ExitCode
from agni_jax.cli.orders import new_orders, normal_orders
from oneclass_jax.io.atomic import check_overwritable, write_atomically

_logger = logging.getLogger(__name__)

_FILE_NAMES = ("normal.csv", "new.csv", "model.agni", "scores.csv", "report.html")


def run_demo(options: Namespace) -> ExitCode:
    """Write the demo tables, a model, scores and a report to the directory `options.output`."""
    normal_path, new_path, model_path, scores_path, report_path = (
        str(options.output / name) for name in _FILE_NAMES
    )
    orders, anomalies = new_orders()
    options.output.mkdir(parents=True, exist_ok=True)
    _write_table(Path(normal_path), normal_orders())
    _write_table(Path(new_path), orders)
    for run_subcommand, arguments in (
        (run_fit, ["fit", normal_path, "-o", model_path]),
        (run_score, ["score", model_path, new_path, "-o", scores_path, "--report", report_path]),
    ):
        _logger.info(f"$ agni {shlex.join(arguments)}")
        run_subcommand(parse_arguments(arguments))
    reasons = pd.read_csv(scores_path)["reasons"].fillna("not flagged")
    print("The anomalies injected into the new orders, and the model's reasons:")
    for row_index, description in anomalies.items():
        print(f"  row {row_index + 1}, {description}: {reasons[row_index]}")
    print(f"Open {report_path} in a browser.")
    return ExitCode.SUCCESS


def _write_table(path: Path, table: pd.DataFrame) -> None:
    content = table.to_csv(index=False).encode()
    check_overwritable(path, "the demo's table", lambda existing: existing.read_bytes() == content)
    write_atomically(path, content)
