"""The notebooks run. They are executed in this process to avoid starting a kernel for each."""

import json

import numpy as np
from matplotlib import pyplot

from tests.support import REPOSITORY


def run_notebook(name, monkeypatch):
    monkeypatch.chdir(REPOSITORY / "notebooks")
    pyplot.switch_backend("agg")
    namespace = {}
    for cell in json.loads((REPOSITORY / f"notebooks/{name}.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(line for line in cell["source"] if not line.startswith("%")), namespace)
    pyplot.close("all")
    return namespace


def test_raw_table_notebook_ranks_injected_anomalies_first_and_learns_from_review(monkeypatch):
    namespace = run_notebook("raw-table", monkeypatch)
    assert set(namespace["anomalies"]) <= set(namespace["top_rows"].index)
    rates = namespace["flag_rates"]
    assert rates.loc["strike", "before"] > 0.9 > 0.2 > rates.loc["strike", "after feedback":].max()
    assert rates.loc["fraud", "before"] < 0.2 < 0.5 < rates.loc["fraud", "after feedback":].min()
    assert rates.loc[["ordinary", "pickup"], "after update"].max() < 0.05


def test_pure_functions_notebook_detects_the_held_out_class(monkeypatch, unoptimized_compilation):
    namespace = run_notebook("pure-functions", monkeypatch)
    scores, normal = np.asarray(namespace["scores"]), namespace["normal"]
    assert np.median(scores[~normal]) > np.quantile(scores[normal], 0.75)


def test_benchmark_notebook_covers_every_dataset(monkeypatch):
    assert len(run_notebook("benchmark", monkeypatch)["differences"].dropna()) == 47
