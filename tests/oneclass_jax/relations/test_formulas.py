"""Formulas are found in dirty tables, and only where they exist."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from oneclass_jax.relations.formulas import MAX_COLUMNS, find_formulas

pytestmark = pytest.mark.filterwarnings("error")

# The operands' names and the result, which is rounded to cents.
IDENTITIES = {
    "sparse operand": ("price shipping tolls", lambda a, b, c: a + b + c),
    "signed sum": ("balance price shipping", lambda a, b, c: a + b + c),
    "product": ("price quantity", lambda a, b: a * b),
    "signed product": ("balance quantity", lambda a, b: a * b),
    "volume": ("length height shipping", lambda a, b, c: 0.52 * a * b * c),
    "discount": ("price quantity discount", lambda a, b, c: a * b * (1 - c)),
    "percentage": ("price percent", lambda a, b: a * (1 + b / 100)),
    "multiple": ("price", lambda a: 0.08 * a),
    "affine": ("balance", lambda a: 1.8 * a + 32),
    "product and sum": ("price quantity shipping tolls", lambda a, b, c, d: a * b + c - d),
}


def generate_columns(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "price": rng.lognormal(3, 1, row_count).round(2),
        "quantity": rng.integers(1, 10, row_count).astype(float),
        "shipping": rng.lognormal(1.5, 0.5, row_count).round(2),
        "tolls": 5.76 * (rng.random(row_count) < 0.1),
        "balance": rng.normal(0, 50, row_count).round(2),
        "discount": rng.choice([0, 0, 0.1, 0.25], row_count),
        "percent": rng.choice([5, 7.5, 19, 25], row_count),
        "length": rng.uniform(2, 9, row_count).round(2),
        "height": rng.normal(1.7, 0.1, row_count).round(2),
    }


def append_column(columns, result):
    return np.column_stack([*columns.values(), result.round(2)])


def corrupt_cells(values):
    """Return a copy with 3% wrong cells, 1% missing cells and a few unparseable ones."""
    rng = np.random.default_rng(1)
    draws = rng.random(values.shape)
    values = np.where(draws < 0.015, 100 * values, values)
    values = np.where(draws > 0.985, rng.permuted(values, axis=0), values)
    values[np.abs(draws - 0.5) < 0.005] = np.nan
    values[np.abs(draws - 0.3) < 0.001] = np.inf
    return values


def get_column_set(formula):
    return {formula.target, *formula.operands}


@pytest.mark.parametrize("name", IDENTITIES)
def test_identity_is_found_and_flags_only_wrong_rows(name):
    names, compute_result = IDENTITIES[name]
    columns, unseen = generate_columns(300), generate_columns(300, seed=1)
    values = append_column(columns, compute_result(*(columns[key] for key in names.split())))
    (formula,) = find_formulas(corrupt_cells(values))
    assert formula.target == len(columns)
    assert set(formula.operands) == {list(columns).index(key) for key in names.split()}

    unseen["price"][:5] *= 10_000
    valid = append_column(unseen, compute_result(*(unseen[key] for key in names.split())))
    assert np.abs(formula.compute_residuals(valid)).max() < 3
    valid[:, -1] += 0.05 * np.abs(valid[:, -1]) + 0.2
    assert np.median(formula.compute_residuals(valid)) > 10


def test_small_surcharge_is_tolerated():
    columns = generate_columns(1000)
    surcharge = np.random.default_rng(2).choice([0.8, 3.3, 3.3, 3.8, 4.3], 1000)
    values = append_column(
        columns, columns["price"] + columns["shipping"] + columns["tolls"] + surcharge
    )
    (formula,) = find_formulas(corrupt_cells(values))
    assert (formula.target, formula.operands) == (9, (0, 2, 3))
    assert np.abs(formula.compute_residuals(values)).max() < 3
    values[:, -1] += 10
    assert formula.compute_residuals(values).min() > 5


def test_addend_that_is_nonzero_in_three_rows_is_found():
    columns = generate_columns(100)
    columns["tolls"] = 5.76 * (np.arange(100) < 3)
    values = append_column(columns, columns["price"] + columns["shipping"] + columns["tolls"])
    (formula,) = find_formulas(values)
    assert formula.operands == (0, 2, 3)


def test_formula_that_holds_only_for_nonzero_targets_is_rejected():
    columns = generate_columns(1000)
    is_taxable = columns["quantity"] < 5
    assert (
        find_formulas(np.column_stack([columns["price"], columns["price"] * is_taxable / 5])) == []
    )


@pytest.mark.parametrize("nonzero_fraction", [0.1, 1])
def test_identity_is_not_found_again_without_its_small_term(nonzero_fraction):
    columns, rng = generate_columns(300), np.random.default_rng(2)
    columns["tolls"] = rng.random(300).round(2) * (rng.random(300) < nonzero_fraction)
    result = columns["tolls"] - columns["price"] - columns["shipping"]
    (formula,) = find_formulas(append_column(columns, result))
    assert get_column_set(formula) == {0, 2, 3, 9}


def test_mostly_zero_target_is_found():
    columns = generate_columns(1000)
    columns["tolls"] = columns["shipping"][::-1] * (columns["quantity"] < 4)
    values = append_column(columns, columns["tolls"] * columns["length"])
    (formula,) = find_formulas(corrupt_cells(values))
    assert (formula.target, formula.operands) == (9, (3, 7))
    assert np.abs(formula.compute_residuals(values)).max() < 3


def test_long_sum_has_its_total_as_target():
    parts = np.random.default_rng(0).lognormal(3, 0.6, (500, 12)).round(2)
    (formula,) = find_formulas(corrupt_cells(np.column_stack([parts.sum(axis=1), parts])))
    assert (formula.target, formula.coefficients) == (0, (1.0,) * 12)


def test_parts_sum_to_a_constant():
    shares = (100 * np.random.default_rng(0).dirichlet([2] * 4, 100)).round(1)
    (formula,) = find_formulas(corrupt_cells(shares))
    assert formula.coefficients == (-1.0,) * 3
    assert formula.constant == pytest.approx(100, abs=0.11)


def test_tolerance_covers_rounded_operands():
    rng = np.random.default_rng(0)
    height, weight = rng.normal(170, 10, 400), rng.normal(75, 13, 400)
    values = np.column_stack([height.round(), weight.round(1), (1e4 * weight / height**2).round(1)])
    (formula,) = find_formulas(corrupt_cells(values))
    assert get_column_set(formula) == {0, 1, 2}
    assert np.abs(formula.compute_residuals(values)).max() < 2
    values[:, 2] *= 1.1
    assert np.abs(formula.compute_residuals(values)).min() > 6


def test_chained_identities_are_each_found_once():
    columns = generate_columns(500)
    subtotal = columns["price"] * columns["quantity"]
    tax = (0.08 * subtotal).round(2)
    values = np.column_stack(
        [*columns.values(), subtotal, tax, subtotal + tax + columns["shipping"]]
    )
    formulas = find_formulas(corrupt_cells(values))
    assert [formula.target for formula in formulas] == [9, 10, 11]
    for formula in formulas:
        assert np.abs(formula.compute_residuals(values)).max() < 3


@pytest.mark.parametrize("unit", [1e-9, 2.54, 1e9])
def test_residuals_do_not_depend_on_units(unit):
    columns = generate_columns(300)
    values = append_column(columns, columns["price"] * columns["quantity"])
    values[:, [0, -1]] *= unit
    (formula,) = find_formulas(corrupt_cells(values))
    assert (formula.target, formula.operands) == (9, (0, 1))
    assert np.abs(formula.compute_residuals(values)).max() < 3
    values[:, -1] *= 1.05
    assert np.median(formula.compute_residuals(values)) > 10


def test_residuals_invert_and_are_nan_where_undefined():
    columns = generate_columns(200)
    values = corrupt_cells(append_column(columns, columns["price"] * columns["quantity"]))
    values = np.column_stack([np.full(200, np.nan), values])
    original = values.copy()
    (formula,) = find_formulas(values)
    assert [formula] == find_formulas(values)
    assert json.loads(json.dumps(asdict(formula), allow_nan=False))["target"] == 10

    residuals = formula.compute_residuals(values)
    defined = np.isfinite(values[:, [1, 2, 10]]).all(axis=1)
    assert not defined.all()
    np.testing.assert_array_equal(np.isnan(residuals), ~defined)
    restored = formula.predict(values) + residuals * formula.compute_tolerances(values)
    np.testing.assert_allclose(restored[defined], values[defined, 10])
    np.testing.assert_array_equal(values, original)


def generate_unrelated_tables(row_count):
    rng = np.random.default_rng(row_count)
    shape = row_count, 5
    correlated = 0.98**0.5 * rng.normal(size=(row_count, 1)) + 0.02**0.5 * rng.normal(size=shape)
    yield from (rng.normal(size=shape), correlated, np.exp(correlated), (3 * correlated).round())
    yield rng.integers(0, 4, shape).astype(float)
    yield rng.lognormal(size=shape) * (rng.random(shape) < 0.1)
    yield from (np.ones(shape), np.full(shape, np.nan))


@pytest.mark.parametrize("row_count", [0, 1, 8, 40, 300])
def test_unrelated_columns_have_no_formula(row_count):
    for values in generate_unrelated_tables(row_count):
        assert find_formulas(values) == []


def test_column_limit_counts_only_number_columns():
    values = np.random.default_rng(0).normal(size=(100, MAX_COLUMNS + 1))
    values[:, 1] = 2 * values[:, 0]
    assert find_formulas(values) == []
    values[:, 2:] = np.nan
    assert len(find_formulas(values)) == 1
