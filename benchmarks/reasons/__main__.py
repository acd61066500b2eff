"""`python -m benchmarks.reasons`: how often a row's first reason is a faulty column."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from agni_jax import AGNI
from benchmarks.common import UsageError
from benchmarks.data.loading import collect_datasets
from benchmarks.data.options import add_data_options, resolve_data_options
from benchmarks.data.splits import Splitter
from benchmarks.reasons.faults import (
    FaultyRows,
    build_z_score_attribution,
    read_ai4i_failures,
    shift_cells,
    swap_cells,
)
from disent_jax import DisentAD
from oneclass_jax import runtime

_ROWS_PER_DATASET = 1000
_PERTURBATIONS = {"shifted": shift_cells, "swapped": swap_cells}


def compute_hit_rates(train: np.ndarray, faults: Mapping[str, FaultyRows]) -> pd.Series:
    """Fit both default estimators and the z-score baseline on `train`.

    Returns:
        Hit rates indexed by (key of `faults`, method).
    """
    attributions = {
        "agni": AGNI(random_state=0).fit(train).explain,
        "disent": DisentAD(random_state=0).fit(train).explain,
        "z-score": build_z_score_attribution(train),
    }
    return pd.Series(
        {
            (fault_type, name): rows.compute_hit_rate(attribution)
            for fault_type, rows in faults.items()
            for name, attribution in attributions.items()
        }
    )


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with `arguments` (default: `sys.argv`) and print the hit rates."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reasons", description=__doc__)
    add_data_options(parser, default="tuning")
    parser.add_argument("--ai4i", type=Path, metavar="CSV", help="also explain its failures")
    options = parser.parse_args(arguments)
    try:
        resolve_data_options(options)
        requested = options.datasets or ["tuning"]
        datasets, missing = collect_datasets(requested, options.data_dir, options.mirror)
        ai4i = options.ai4i and read_ai4i_failures(options.ai4i)
    except (UsageError, OSError) as error:
        parser.error(str(error))
    runtime.configure()

    rates = {}
    for dataset in tqdm(datasets, unit="data set"):
        split = Splitter().split_table(dataset.load_table(), seed=0, raw=True)
        rows, rng = split.test[~split.is_anomaly][:_ROWS_PER_DATASET], np.random.default_rng(0)
        faults = {name: perturb(rows, split.train, rng) for name, perturb in _PERTURBATIONS.items()}
        rates[dataset.name] = compute_hit_rates(split.train, faults)
    table = pd.DataFrame(rates).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())
    if missing:
        print(f"Missing, and excluded from the mean: {', '.join(missing)}")
    if ai4i:
        train, failures = ai4i
        chance_rate = failures.is_faulty.mean()
        print(f"\nAI4I, {len(failures.rows)} failures; chance gives {chance_rate:.3f}")
        print(compute_hit_rates(train, {"ai4i": failures})["ai4i"].round(3).to_string())


if __name__ == "__main__":
    main()
