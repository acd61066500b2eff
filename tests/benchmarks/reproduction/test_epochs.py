from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

from benchmarks.adbench.registry import METHODS
from benchmarks.common import UsageError
from benchmarks.data.catalog import CATALOG, SUITES
from benchmarks.data.splits import LabeledTable, Splitter
from benchmarks.harness.method import RunContext, Task
from benchmarks.reproduction import tables
from benchmarks.reproduction.epochs import EpochCurve
from benchmarks.reproduction.experiments import EXPERIMENTS, override_epochs


def test_each_length_equals_a_separate_fit(tmp_path):
    options = {"layers": 1, "width": 4, "heads": 2, "hidden": 8, "latent": 4}
    arguments = {"options": options, "learning_rate": 0.01, "batch_size": 16}
    method = replace(METHODS["agni-paper"], arguments=arguments, checkpoints=False)
    rng = np.random.default_rng(0)
    table = LabeledTable(rng.normal(size=(120, 4)), np.arange(120) < 30)
    tasks = [Task("noise", table, Splitter(), [1])]
    context = RunContext(jax.local_devices()[:1], None, tmp_path, lambda *_: None)
    [curve] = EpochCurve(method, (1, 4)).run_tasks(tasks, context)
    for epochs in (1, 4):
        separate = replace(method, arguments=arguments | {"epochs": epochs})
        [expected] = separate.run_tasks(tasks, context)
        assert curve["rescored"][f"random {epochs}"]["aupr"] == expected["aupr"]
    assert curve["aupr"] == expected["aupr"] != curve["rescored"]["random 1"]["aupr"]


def test_experiment_has_the_ablation_sets_and_those_under_1000_rows():
    small = {name for name in SUITES["adbench"] if CATALOG[name].n_rows < 1000}
    expected = small | set(EXPERIMENTS["agni-components"].datasets)
    assert sorted(EXPERIMENTS["agni-epochs"].datasets) == sorted(expected)


def test_table_separates_the_best_length_from_the_last():
    scores = {"paper 1000": 0.6, "paper 10": 0.5, "paper 300": 0.7}
    runs = pd.DataFrame({"method": [*scores], "auroc": [*scores.values()], "aupr": 0.1})
    text = tables.format_epoch_tables(runs.assign(dataset="vertebral", protocol="paper"))
    assert "|  | 10 | 300 | 1000 | Best, chosen with test labels | Published |" in text
    assert "| vertebral | 0.500 | 0.700 | 0.600 | 0.700 | 0.878 |" in text


def test_epochs_option_changes_only_the_length_of_paper_recipes():
    variant = EXPERIMENTS["agni-components"].variants["masking"]
    before, after = (
        method.describe_setup("yeast", "paper")["settings"]
        for _, method, _ in (variant, override_epochs(variant, 7))
    )
    assert after == before | {"training": before["training"] | {"epochs": 7}}
    baseline = EXPERIMENTS["agni-main"].variants["knn"]
    assert override_epochs(baseline, 7) is baseline
    with pytest.raises(UsageError, match="no --epochs"):
        override_epochs(EXPERIMENTS["agni-epochs"].variants["paper 2000"], 7)
