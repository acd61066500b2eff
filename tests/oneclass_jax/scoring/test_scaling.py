import jax
import numpy as np
import pytest

from oneclass_jax.scoring.scaling import Compression, Scaling
from tests.support import sample_normal

ROWS = sample_normal(300, 4)
STANDARDIZED = (ROWS - ROWS.mean(axis=0)) / ROWS.std(axis=0)


def test_standard_scaling_round_trips_at_any_scale_and_offset():
    rows = ROWS * [1e12, 1e-12, 1, 1] + [0, 0, 1e9, 0]
    scaling = Scaling.fit(rows, "standard")
    encoded = scaling.encode(rows)
    assert encoded.dtype == np.float32
    np.testing.assert_allclose(encoded, STANDARDIZED, atol=1e-5)
    np.testing.assert_allclose((scaling.decode(encoded) - rows) / rows.std(axis=0), 0, atol=1e-6)


@pytest.mark.parametrize("value", [0, 0.1, -1 / 3, 1e9 + 0.1])
@pytest.mark.parametrize("kind", ["standard", "soft"])
def test_constant_column_encodes_to_zero_and_changes_are_preserved(value, kind):
    rows = np.column_stack([np.full(300, value), ROWS[:, 0]])
    scaling = Scaling.fit(rows, kind)
    np.testing.assert_allclose(scaling.encode(rows)[:, 0], 0, atol=1e-5)
    assert scaling.encode(rows + 5)[0, 0] >= 4.999


@pytest.mark.parametrize("kind", ["standard", "none"])
def test_extreme_values_keep_their_sign_and_a_finite_square(kind):
    encoded = Scaling.fit(ROWS / 100, kind).encode(np.array([[1e30, -1e308, 0, 0]]))
    assert np.isfinite(encoded**2).all()
    assert encoded[0, 0] == -encoded[0, 1] > 1e4


def test_scaling_none_preserves_values():
    rows = 1e9 * ROWS
    np.testing.assert_array_equal(Scaling.fit(rows, "none").encode(rows), np.float32(rows))


def test_overflow_error_names_the_feature():
    with pytest.raises(ValueError, match=r"feature 2 .*overflow"):
        Scaling.fit(ROWS * [1, 1, 1e200, 1], "standard")


def test_soft_scaling_is_monotonic_unit_invariant_and_invertible():
    rows = np.exp(ROWS)
    scaling, rescaled = Scaling.fit(rows, "soft"), 1e9 * rows - 1e10
    encoded = scaling.encode(rows)
    np.testing.assert_array_equal(encoded.argsort(axis=0), rows.argsort(axis=0))
    np.testing.assert_allclose(Scaling.fit(rescaled, "soft").encode(rescaled), encoded, atol=1e-5)
    np.testing.assert_allclose([encoded.mean(axis=0), encoded.std(axis=0) - 1], 0, atol=1e-5)
    np.testing.assert_allclose(scaling.decode(encoded), rows, rtol=1e-4, atol=1e-5)


def test_soft_scaling_is_less_sensitive_to_a_training_outlier():
    rows = np.concatenate([ROWS, [[100] * 4]])
    soft, standard = (Scaling.fit(rows, kind).encode(ROWS).std() for kind in ("soft", "standard"))
    assert soft > 3 * standard


@pytest.mark.parametrize("extreme", [-200, -9999, 999_999, np.finfo(float).max])
@pytest.mark.parametrize("count", [1, 2, 12, 100, 200])
def test_extreme_training_values_do_not_compress_their_column(extreme, count):
    column = 20 + 5 * ROWS[:, :1]
    column[:count] = extreme
    scaling = Scaling.fit(column, "soft")
    assert scaling.encode(column[count:]).std() == pytest.approx(1, abs=1e-3)
    outlier, encoded = scaling.encode(np.array([[70.0], [extreme]]))[:, 0]
    assert outlier > 5
    # A sentinel is a normal value, whereas a rare extreme one stays anomalous.
    assert abs(encoded) == pytest.approx(3, abs=1e-4) if count > 2 else abs(encoded) > 9


def test_sentinel_round_trips_and_its_vicinity_stays_extreme():
    column = np.append(np.arange(100) % 5, [-999] * 10)[:, None].astype(float)
    scaling = Scaling.fit(column, "soft")
    np.testing.assert_allclose(scaling.decode(scaling.encode(column)), column, atol=1e-5)
    assert scaling.encode(np.array([[-998.0]])) < -9
    assert scaling.drop_sentinels().encode(column[-1:]) < -9


@pytest.mark.parametrize("value", [0, 7])
@pytest.mark.parametrize("unit", [1e-12, 1e-3, 1, 1e12])
def test_change_in_constant_column_is_independent_of_the_unit(value, unit):
    scaling = Scaling.fit(np.full((50, 1), value * unit), "soft")
    changed = unit * np.array([[value + 0.005], [value - 5], [value * (1 + 1e-15)]])
    np.testing.assert_allclose(scaling.encode(changed)[:, 0], [8, -8, 0], atol=0.01)


@pytest.mark.parametrize("dtypes", [("f4", "f8"), ("f8", "f4")])
def test_constant_is_unchanged_by_its_float_width(dtypes):
    training, scored = (np.full((5, 1), 0.1, dtype) for dtype in dtypes)
    np.testing.assert_array_equal(Scaling.fit(training, "soft").encode(scored), 0)


@pytest.mark.parametrize(
    "column",
    [[1, 2, 3, 4, 5] * 100 + [-999, -998, -997] * 30, [0] * 599 + [999_999]],
    ids=["survey codes", "constant with one stray cell"],
)
def test_extreme_values_of_a_discrete_column_hide_no_outlier(column):
    scaling = Scaling.fit(np.array(column, float)[:, None], "soft")
    assert scaling.encode(np.array([[15.0]])) > 5


def test_constant_column_decodes_to_its_value():
    scaling = Scaling.fit(np.tile([0.0, 7.0], (9, 1)), "soft")
    assert scaling.decode(np.float32([[0.3, -0.2]])).tolist() == [[0, 7]]


def test_zero_inflated_and_binary_columns_have_no_sentinels():
    rng = np.random.default_rng(0)
    rows = (rng.random((2000, 2)) < 0.05) * np.column_stack([rng.lognormal(size=2000), [1] * 2000])
    scaling = Scaling.fit(rows, "soft")
    assert not len(scaling.sentinels)
    np.testing.assert_allclose(scaling.encode(rows).std(axis=0), 1, atol=0.1)


@pytest.mark.parametrize("kind", ["none", "standard", "soft"])
def test_device_scaling_matches_host_scaling(kind):
    rows = np.column_stack([ROWS * [1e12, 1e-12, 1, 1] + [0, 0, 1e9, 0], np.zeros(300)])
    scaling, changed = Scaling.fit(rows, kind), rows + 1
    padded = np.pad(scaling.standardize(changed), ((0, 0), (0, 3)))
    actual = jax.jit(Compression.transform)(scaling.compression.pad_columns(8), padded)
    expected = np.pad(scaling.encode(changed), ((0, 0), (0, 3)))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)
