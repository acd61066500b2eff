"""Closed-form checks and variables, against refits without the row and known answers."""

from dataclasses import replace

import numpy as np
import pytest

from oneclass_jax.relations.baselines import Baseline, find_baselines
from oneclass_jax.relations.checks import Rarity, find_inequalities
from oneclass_jax.relations.counting import UNSEEN, ParsedRows, hash_rows
from oneclass_jax.relations.dependencies import Dependency, find_dependencies
from oneclass_jax.relations.ranges import DateRange, NumberRange
from oneclass_jax.relations.scales import Domain, NumberScale
from oneclass_jax.relations.stability import allow_for_drift, bound_new_evidence
from oneclass_jax.relations.variables import Amount


def compute_new_evidence(check, *rows):
    return check.compute_evidence(ParsedRows.from_new(np.array(rows, float).reshape(len(rows), -1)))


@pytest.mark.parametrize("seed", range(3))
def test_training_row_is_judged_as_if_it_had_not_been_counted(seed):
    rng = np.random.default_rng(seed)
    parents = rng.integers(0, 60, 200)
    children = np.where(rng.random(200) < 0.2, rng.integers(0, 7, 200), parents % 7)
    cells = np.column_stack([parents, children]).astype(float)
    dependency, rows = Dependency.fit(cells, 1, 0), ParsedRows.from_training(cells)
    evidence, expected = dependency.compute_evidence(rows), dependency.predict(rows)
    for index in range(0, 200, 7):
        refit = replace(
            Dependency.fit(np.delete(cells, index, axis=0), 1, 0),
            escape=dependency.escape,
            escape_per_value=dependency.escape_per_value,
        )
        row = ParsedRows.from_new(cells[[index]])
        # The marginal's denominator differs by one row.
        assert evidence[index] == pytest.approx(refit.compute_evidence(row)[0], abs=0.01)
        np.testing.assert_array_equal(expected[[index]], refit.predict(row))


def test_independent_columns_have_no_relations():
    rng = np.random.default_rng(0)
    cells = np.column_stack([*rng.integers(0, [[2], [9], [300]], (3, 2000)), rng.normal(size=2000)])
    assert not find_dependencies(cells, [0, 1, 2])
    assert not find_baselines(cells, [Amount.fit(cells, 3)], [0, 1, 2])
    assert not find_inequalities(rng.normal(size=(2000, 3)), [0, 1, 2])


def test_dependency_among_thousands_of_values_is_found():
    products = np.random.default_rng(0).integers(0, 3000, 15_000)
    [dependency] = find_dependencies(np.column_stack([products, products % 17]).astype(float), [0])
    right, wrong, unseen = compute_new_evidence(dependency, [20, 3], [20, 4], [UNSEEN, 4])
    assert right < 0 == unseen
    assert wrong > 5


def test_rarity_is_graded_and_relative_to_the_column():
    frequent = np.repeat(np.arange(30.0), 50)
    closed = Rarity.fit(np.append(frequent, [30, 30])[:, None], 0, "level")
    unseen, twice, often = compute_new_evidence(closed, UNSEEN, 30, 7)
    assert unseen > twice > 5 > 0 > often
    open_ended = Rarity.fit(np.append(frequent, 100 + np.arange(300))[:, None], 0, "level")
    assert compute_new_evidence(open_ended, UNSEEN, 100).max() < 2


def test_baseline_residuals_are_standardized_and_leave_their_row_out():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 200, 2000)
    cells = np.column_stack([groups, rng.uniform(0, 50, 200)[groups] + rng.normal(size=2000)])
    cells[0, 1] += 20
    baseline = Baseline.fit(cells, Amount.fit(cells, 1), parent=0)
    rows = ParsedRows.from_training(cells)
    residuals = baseline.compute_residuals(rows)
    assert residuals[0] > 8
    assert np.nanstd(residuals[1:]) == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(baseline.invert_residuals(residuals, rows)[:9], cells[:9, 1], 1e-3)
    assert np.isnan(baseline.compute_residuals(ParsedRows.from_new(np.array([[UNSEEN, 3.0]]))))


def test_date_range_lets_time_move_on_for_new_rows_only():
    days = 20_000.0 + np.arange(90)[:, None]
    check = DateRange.fit(days, 0)
    assert (compute_new_evidence(check, 20_120, 21_500, 19_500) < 0).all()
    assert (compute_new_evidence(check, -25_567, 47_000) > 15).all()
    assert check.compute_evidence(ParsedRows.from_training(np.array([[20_400.0]]))) > 10


def test_frequent_placeholder_date_is_valid():
    days = np.append(20_000.0 + np.arange(990), [2_932_896] * 10)[:, None]
    placeholder, other = compute_new_evidence(DateRange.fit(days, 0), 2_932_896, 47_000)
    assert placeholder < 0 < other


def test_number_range_of_a_mostly_zero_column_spans_its_other_values():
    cells = np.append(np.zeros(1980), np.random.default_rng(0).uniform(5, 20, 20))[:, None]
    check = NumberRange.fit(cells, Amount.fit(cells, 0))
    assert (compute_new_evidence(check, 0, 12, 20) < 3).all()
    assert compute_new_evidence(check, 5000) > 7


def test_errors_in_a_nearly_constant_column_do_not_widen_its_range():
    cells = np.repeat([2.0, 1, 4, 200], [2950, 40, 8, 2])[:, None]
    valid, wrong = compute_new_evidence(NumberRange.fit(cells, Amount.fit(cells, 0)), 4, 200)
    assert valid < 0 < 7 < wrong


def test_check_that_later_rows_routinely_fail_is_bounded():
    is_late = np.arange(1200) >= 900
    cells = np.column_stack([np.arange(1200) // 100, np.arange(1200) % 12]).astype(float)
    month, stable = (
        bound_new_evidence(Rarity.fit(cells, column, "level"), cells, is_late) for column in (0, 1)
    )
    assert (month, stable) == (0, np.inf)


@pytest.mark.parametrize(("slope", "is_widened"), [(0, False), (0.01, True)])
def test_baseline_of_a_growing_counter_is_widened_for_new_rows(slope, is_widened):
    rng, times = np.random.default_rng(0), np.arange(1200)
    cells = np.column_stack([times % 12, times % 12 * 20 + slope * times + rng.normal(size=1200)])
    baseline = allow_for_drift(Baseline.fit(cells, Amount.fit(cells, 1), 0), cells, times >= 900)
    assert (baseline.drift_factor > 1) == is_widened


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_scale_is_logarithmic_for_heavy_tails_only_in_any_unit(unit):
    normal = np.random.default_rng(0).normal(size=1000)
    assert not NumberScale.fit(unit * (normal + 10)).log_unit
    amounts = unit * np.exp(1.5 * normal)
    assert np.corrcoef(NumberScale.fit(amounts).encode(amounts), normal)[0, 1] > 0.98


def test_both_modes_of_a_count_keep_their_distance():
    counts = np.random.default_rng(0).poisson(np.tile([7, 300], 500)).astype(float)
    scaled = NumberScale.fit(counts).encode(counts)
    assert scaled[::2].max() + 1 < scaled[1::2].min()


def test_domain_of_a_discrete_column_is_its_values():
    domain = Domain.fit(np.tile([0, 0.2, 0.7], 50))
    np.testing.assert_array_equal(domain.snap(np.array([-1, 0.3, np.nan])), [0, 0.2, np.nan])


def test_row_hashes_distinguish_rows_and_ignore_the_sign_of_zero():
    rows = np.indices((40, 40, 40), float).reshape(3, -1).T
    assert len(np.unique(hash_rows(rows))) == len(rows)
    assert hash_rows(np.array([[0.0, np.nan]])) == hash_rows(-np.array([[0.0, np.nan]]))
