"""The code in the documentation runs, and does what the text says."""

import re

import numpy as np
import pytest

from oneclass_jax import Detector
from tests.demo_data import NEW, get_fitted_detector
from tests.support import REPOSITORY, sample_normal


def read_code_blocks(page):
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


def find_code_block(page, text):
    [block] = [block for block in read_code_blocks(page) if text in block]
    return block


def run_code(code, **namespace):
    """Execute `code` and return its global variables."""
    exec(code, namespace)
    return namespace


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_examples_flag_malignant_tumors_and_name_extreme_cells(
    page, short_training, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = run_code("\n".join(read_code_blocks(page)))
    table, reasons, is_benign = namespace["table"], namespace["reasons"], namespace["benign"] == 1
    is_flagged = table.index.isin(reasons.index)
    assert is_flagged[~is_benign].mean() > 0.5
    assert is_flagged[is_benign].mean() < 0.03
    z_scores = ((table - table[is_benign].mean()) / table[is_benign].std()).abs()
    ranks = z_scores.rank(axis=1, pct=True)
    assert np.mean([ranks.loc[row, column] for row, column in reasons.items()]) > 0.8
    if page == "docs/guide.md":
        assert namespace["response"]["p_value"] <= 0.01
        assert namespace["response"]["reasons"]
        assert namespace["drift"].loc["mean radius", "has_drifted"]


def test_adding_a_method_example_detects_and_round_trips(tmp_path):
    detector = run_code(find_code_block("docs/architecture.md", "class "))["detector"]
    detector.fit(sample_normal(300, 1) + 0.05 * sample_normal(300, 3, seed=1))
    detector.save(tmp_path / "model")
    rows = np.array([[1.0, 1.0, 1.0], [1.0, 1.0, -1.0]])
    assert Detector.load(tmp_path / "model").predict(rows).tolist() == [1, -1]


def test_jitted_scoring_example_matches_anomaly_score_on_a_mixed_table():
    code, detector = (
        find_code_block("docs/guide.md", "detector.model_"),
        get_fitted_detector("disent"),
    )
    scores = run_code(f"import jax\n{code}", detector=detector, rows=NEW)["scores"]
    np.testing.assert_allclose(scores, detector.anomaly_score(NEW[:1]), rtol=1e-3, atol=1e-3)


def test_training_example_runs_with_the_default_agni_network(unoptimized_compilation):
    code = find_code_block("docs/guide.md", "train_step(")
    code, count = re.subn(r"PaperAGNI\(AGNIConfig\(.*?\)\)", "GuidedAGNI()", code)
    assert count == 1
    namespace = run_code(f"from agni_jax import GuidedAGNI\n{code}")
    losses = np.asarray(namespace["losses"])
    assert len(set(losses[np.isfinite(losses)])) == 5
    np.testing.assert_allclose(namespace["output"].attention.sum(axis=-1), 1, rtol=1e-4)
