"""The count of scores beyond the tail of the rest."""

import numpy as np
import pytest

from oneclass_jax.scoring.tail import count_outliers

SAMPLERS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "exponential": lambda rng, size: rng.exponential(size=size),
    "lognormal": lambda rng, size: rng.lognormal(sigma=0.7, size=size),
    "tied": lambda rng, size: rng.poisson(3, size).astype(float),
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("n_scores", [30, 300, 10_000])
def test_clean_scores_have_about_no_outlier(name, n_scores):
    rng = np.random.default_rng(0)
    assert np.mean([count_outliers(SAMPLERS[name](rng, n_scores)) for _ in range(40)]) < 1


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("n_errors", [1, 20, 150])
def test_gross_errors_are_counted_in_any_unit(name, n_errors):
    rng = np.random.default_rng(1)
    clean = SAMPLERS[name](rng, 2000)
    scores = np.append(clean, clean.max() * rng.uniform(3, 30, n_errors))
    assert count_outliers(scores) == pytest.approx(n_errors, rel=0.1, abs=int(name == "lognormal"))
    assert count_outliers(0.25 * scores - 64) == count_outliers(scores)


def test_mild_errors_do_not_mask_gross_ones():
    rng = np.random.default_rng(0)
    scores = np.append(rng.exponential(size=5000), np.linspace(4, 60, 50))
    assert 35 <= count_outliers(scores) <= 50


def test_constant_and_few_scores_have_no_outlier():
    assert count_outliers(np.ones(100)) == count_outliers(np.array([0.0, 1.0, 1e9])) == 0
