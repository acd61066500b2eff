"""scikit-learn's estimator checks."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from agni_jax import AGNI
from disent_jax import DisentAD


@pytest.mark.filterwarnings("ignore:.* training rows are too few")
@parametrize_with_checks([AGNI(options={"steps": 10}), DisentAD(options={"steps": 10})])
def test_estimator_passes_scikit_learn_check(estimator, check, unoptimized_compilation):
    check(estimator)
