"""The encoder of mixed tables, on random and degenerate tables."""

import numpy as np
import pandas as pd
import pytest

from oneclass_jax.table.relational import RelationalEncoder, fit_relational_if_mixed

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")


def generate_table(rng, n_rows):
    groups = rng.integers(0, 1 + n_rows // 4, n_rows)
    start = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 9**5, n_rows), "min")
    columns = {
        "group": [f"group {number}" for number in groups],
        "kind": np.array(["north", "south", None])[groups % 3],
        "flag": rng.random(n_rows) < 0.5,
        "constant": 3.5,
        "level": groups + rng.normal(0, 0.01, n_rows),
        "sparse": np.where(rng.random(n_rows) < 0.9, np.nan, 2.0),
        "zeros": rng.exponential(size=n_rows) * (rng.random(n_rows) < 0.05),
        "extreme": rng.choice([1.0, 2.0, 5.0, 1e300, -1e300, 1e-300, np.inf], n_rows),
        "start": start,
        "end": (start + pd.Timedelta(hours=2)).where(rng.random(n_rows) < 0.7),
    }
    names = ["flag", *rng.choice(list(columns), 6)]
    return pd.DataFrame({name: columns[name] for name in names})


@pytest.mark.parametrize("seed", range(24))
def test_features_are_finite_and_independent_of_the_other_rows(seed):
    rng = np.random.default_rng(seed)
    table = generate_table(rng, [2, 3, 12, 60, 300, 900][seed % 6])
    encoder = RelationalEncoder().fit(table)
    later = pd.concat([table.apply(rng.permutation), table[:1].reindex([0, -1])], ignore_index=True)
    features = encoder.transform(later, lenient=True)
    assert features.shape == (len(later), len(encoder.get_feature_names_out()))
    assert np.isfinite(features).all()
    assert np.isfinite(encoder.encode_training_rows(table)).all()
    np.testing.assert_allclose(encoder.transform(later[1:2], lenient=True), features[1:2], 1e-9)
    expected = encoder.decode(rng.normal(size=features.shape), later)
    assert expected.shape == later.shape


def test_duplicated_training_row_leaves_two_copies_out():
    table = pd.DataFrame({"color": ["red", "blue"] * 200 + ["pink"] * 2})
    encoder = RelationalEncoder().fit(table)
    unseen, held_out = encoder.transform(pd.DataFrame({"color": ["mauve", "pink"]}))[:, -1]
    assert held_out < encoder.encode_training_rows(table)[-1, -1] < unseen


def test_duplicated_rows_do_not_make_their_values_rare():
    table = pd.DataFrame({"color": ["red", "blue", "red"] * 100, "size": [1.5, 2.5, None] * 100})
    encoder = RelationalEncoder().fit(table)
    training, new = encoder.encode_training_rows(table), encoder.transform(table)
    np.testing.assert_allclose(training, new, atol=0.01)


def test_copies_of_rows_make_no_dependency():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"weight": rng.integers(0, 9**5, 400), "size": rng.choice(list("SML"), 400)}
    )
    encoder = RelationalEncoder().fit(pd.concat([table] * 3))
    assert not any(check.given for check in encoder.relations_.checks)


def test_unparseable_start_is_no_evidence_against_its_end():
    starts = pd.date_range("2026-01-01", periods=300)[np.random.default_rng(0).permutation(300)]
    table = pd.DataFrame({"start": starts, "end": starts + pd.Timedelta(days=3)})
    features = (
        RelationalEncoder().fit(table).transform(table[:1].assign(start="soon"), lenient=True)
    )
    assert features[0, -1] < 0.1 < 1 < features[0, -2]


def test_table_beyond_the_column_limit_gets_one_hot_features():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 128))).assign(
        kind=["a", "b"] * 25
    )
    assert not isinstance(fit_relational_if_mixed(table, None, None), RelationalEncoder)
    assert isinstance(fit_relational_if_mixed(table.iloc[:, 1:], None, None), RelationalEncoder)
