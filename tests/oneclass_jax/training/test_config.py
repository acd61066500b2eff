import jax
import numpy as np
import pytest

from oneclass_jax import AdamW, Training
from oneclass_jax.fitting.recipe import override_settings
from oneclass_jax.training.batching import PADDING, BatchSampler

TRAINING = Training(AdamW(1e-3), batch_size=16, epochs=4)
INDICES = 3 * np.arange(50)


def test_each_epoch_is_a_new_permutation_followed_by_padding():
    epochs = BatchSampler(INDICES, TRAINING, seed=0).get_batches(0, 16).reshape(4, 64)
    np.testing.assert_array_equal(np.sort(epochs[:, :50]), [INDICES] * 4)
    assert (epochs[:, 50:] == PADDING).all()
    assert len(np.unique(epochs, axis=0)) == 4


def test_batch_depends_only_on_seed_and_step():
    all_batches = BatchSampler(INDICES, TRAINING, seed=0).get_batches(0, 16)
    sampler = BatchSampler(INDICES, TRAINING, seed=0)
    for start, stop in [(9, 14), (2, 3), (7, 7), (0, 16)]:
        np.testing.assert_array_equal(sampler.get_batches(start, stop), all_batches[start:stop])
    assert (BatchSampler(INDICES, TRAINING, seed=1).get_batches(0, 16) != all_batches).any()


def test_annealing_warms_up_for_a_tenth_of_the_run_and_ends_near_zero():
    @jax.jit
    def compute_rates(total_steps):
        optimizer = AdamW(2.0, anneal=True).build(total_steps)
        # Under a constant gradient, Adam's update is the negative learning rate.
        step = lambda state, _: optimizer.update(-1.0, state, 0.0)[::-1]  # noqa: E731
        return jax.lax.scan(step, optimizer.init(0.0), length=200)[1]

    rates = np.asarray(compute_rates(200))
    assert (np.diff(rates[:20]) > 0).all()
    assert (np.diff(rates[20:]) < 0).all()
    np.testing.assert_allclose(rates[[0, 20, 100, 199]], [0, 2, 1, 0], atol=0.06)
    assert rates.min() > 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("learning_rate", 0),
        ("learning_rate", float("nan")),
        ("learning_rate", float("inf")),
        ("learning_rate", True),
        ("weight_decay", -1),
        ("anneal", "no"),
        ("batch_size", 0),
        ("batch_size", 16.0),
        ("epochs", 0),
        ("steps", -5),
    ],
)
def test_invalid_setting_error_names_the_setting_and_value(name, value):
    with pytest.raises(ValueError, match=rf"{name}.*{value}"):
        override_settings(TRAINING, {name: value})
