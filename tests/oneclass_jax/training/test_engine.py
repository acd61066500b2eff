"""The training loop, on objectives with known results."""

from dataclasses import dataclass, replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from oneclass_jax import AdamW, Member, Table, Training, train, use_devices
from oneclass_jax.training import engine
from tests.oneclass_jax.toy import TRAINING, Bottleneck, build_members
from tests.support import sample_normal


@dataclass(frozen=True)
class MeanObjective:
    """Fits one scalar to the batch's values by least squares."""

    def init(self, key, batch):
        return jnp.zeros(())

    def loss(self, params, batch, key):
        return batch.mean((batch.rows[:, 0] - params) ** 2)


@dataclass(frozen=True)
class SumObjective(MeanObjective):
    """Its loss is the sum of the batch's non-padding values, or of their nearest rows."""

    def loss(self, params, batch, key):
        values = batch.rows[:, 0] if batch.nearest is None else batch.nearest[:, 0, 0]
        return values @ batch.weights + 0 * params


EPOCHS = Training(AdamW(0.1), batch_size=4, epochs=3)


def build_powers_of_two(n_rows):
    """Return rows whose sum identifies the subset that was summed."""
    return 2.0 ** np.arange(n_rows, dtype=np.float32)[:, None]


@pytest.mark.parametrize("n_rows", [1, 3, 4, 5, 10])
def test_each_epoch_visits_every_row_once(n_rows):
    (trained,) = train(SumObjective(), EPOCHS, [Member(Table(build_powers_of_two(n_rows)), seed=0)])
    batches = trained.losses.astype(int).reshape(3, -(-n_rows // 4))
    assert trained.state.step == batches.size
    assert (batches.sum(axis=1) == 2**n_rows - 1).all()
    assert (np.bitwise_count(batches).sum(axis=1) == n_rows).all()


def test_member_trains_only_on_its_positions():
    member = Member(Table(build_powers_of_two(10)), seed=0, positions=np.array([1, 4, 9]))
    assert train(SumObjective(), EPOCHS, [member])[0].losses.tolist() == [2 + 16 + 512] * 3


def test_batch_contains_the_nearest_rows():
    table = Table(build_powers_of_two(4), nearest=np.array([[3], [2], [0], [0]], np.int32))
    member = Member(table, seed=0, positions=np.array([0, 1]))
    assert train(SumObjective(), EPOCHS, [member])[0].losses.tolist() == [8 + 4] * 3


def test_training_matches_reference_adamw():
    values = np.array([1, 2, 6], np.float32)
    training = Training(AdamW(0.1, weight_decay=0.2), batch_size=4, epochs=100)
    (trained,) = train(MeanObjective(), training, [Member(Table(values[:, None]), seed=0)])

    center, first_moment, second_moment, losses = 0.0, 0.0, 0.0, []
    for step in range(1, 101):
        losses.append(((values - center) ** 2).mean())
        gradient = 2 * (center - 3)
        first_moment, second_moment = (
            0.9 * first_moment + 0.1 * gradient,
            0.999 * second_moment + 0.001 * gradient**2,
        )
        direction = (
            first_moment / (1 - 0.9**step) / (np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8)
        )
        center -= 0.1 * (direction + 0.2 * center)
    np.testing.assert_allclose(trained.losses, losses, rtol=1e-4)
    np.testing.assert_allclose(trained.state.params, center, rtol=1e-4)


def test_step_is_traced_once_for_any_row_count_and_run_length():
    traced = []

    class TraceCountingObjective(MeanObjective):
        def loss(self, params, batch, key):
            traced.append(batch.rows.shape)
            return super().loss(params, batch, key)

    for n_rows, epochs in [(10, 50), (7, 1), (1500, 1)]:
        table = Table(sample_normal(n_rows, 1).astype(np.float32))
        train(
            TraceCountingObjective(),
            replace(EPOCHS, epochs=epochs),
            [Member(table, 0), Member(table, 1)],
        )
    assert traced == [(4, 1)]


def test_scheduled_networks_of_unequal_length_match_separate_runs(monkeypatch):
    training = replace(TRAINING, epochs=30)
    unequal = [
        member._replace(positions=np.arange(3 + 4 * member.seed)) for member in build_members(5)
    ]
    sequential = [train(Bottleneck(), training, [member])[0] for member in unequal]
    monkeypatch.setattr(engine, "_MAX_CPU_BATCH_VALUES", 1)
    parallel = train(Bottleneck(), training, unequal)
    assert [len(network.losses) for network in parallel] == [30, 30, 60, 60, 90]
    chex.assert_trees_all_close(parallel, sequential, rtol=1e-4, atol=1e-6)


def test_progress_increases_to_the_total():
    progress_calls = []
    train(
        Bottleneck(),
        TRAINING,
        build_members(),
        progress=lambda *counts: progress_calls.append(counts),
    )
    completed, totals = zip(*progress_calls, strict=True)
    assert set(totals) == {completed[-1]} == {600}
    assert len(completed) > 2
    assert (np.diff(completed) > 0).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_loss_raises_with_value_and_step(value):
    rows = np.array([[1], [value], [2], [3]], np.float32)
    with pytest.raises(FloatingPointError, match=f"diverged: the loss is {value} at step 0"):
        train(SumObjective(), EPOCHS, [Member(Table(rows), seed=0)])


def test_empty_members_rows_or_devices_raise():
    with pytest.raises(ValueError, match="no members"):
        train(MeanObjective(), EPOCHS, [])
    with pytest.raises(ValueError, match="no rows"):
        train(MeanObjective(), EPOCHS, [Member(Table(np.zeros((0, 1), np.float32)), seed=0)])
    with pytest.raises(ValueError, match="at least one device"), use_devices([]):
        pass


def test_step_exceeding_memory_raises_before_training(monkeypatch):
    monkeypatch.setattr(engine, "get_free_bytes", lambda mesh: 1000)
    with pytest.raises(MemoryError, match=r"needs [\d.]+ GB.* batch_size \(now 8\)"):
        train(
            Bottleneck(), TRAINING, build_members(), progress=lambda *_: pytest.fail("it started")
        )


def test_memory_limit_reduces_parallelism_without_changing_results(monkeypatch):
    def train_and_record():
        progress_calls = []
        with use_devices(jax.devices()[:1]):
            return train(
                Bottleneck(),
                TRAINING,
                build_members(),
                progress=lambda n, _: progress_calls.append(n),
            ), progress_calls

    unconstrained, unconstrained_steps = train_and_record()
    # One network's table, padded to 32,768 rows, takes 393 kB.
    monkeypatch.setattr(engine, "get_free_bytes", lambda mesh: 600_000)
    constrained, constrained_steps = train_and_record()
    assert 3 * constrained_steps[0] == unconstrained_steps[0]
    chex.assert_trees_all_close(constrained, unconstrained, rtol=1e-4, atol=1e-6)
