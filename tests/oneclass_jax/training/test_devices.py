"""A seed's result depends neither on the other seeds nor on the device count."""

import functools
import pickle
from dataclasses import replace

import chex
import jax
import numpy as np
import pytest

from oneclass_jax import Member, Table, use_devices
from oneclass_jax.training.engine import TrainingRun
from tests.oneclass_jax.small_models import MODELS, OBJECTIVES, TEN_STEPS, train_ten_steps
from tests.support import run_python, sample_normal

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

FOUR_DEVICE_SCRIPT = """
import pathlib, pickle, sys, jax
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_disable_most_optimizations", True)
from tests.oneclass_jax.small_models import OBJECTIVES, train_ten_steps
results = {name: train_ten_steps(name, 4) for name in OBJECTIVES}
results["agni, two devices per seed"] = train_ten_steps("agni", 4, range(2), batch_size=32)
pathlib.Path(sys.argv[1]).write_bytes(pickle.dumps(results))
"""

train_on_one_device = functools.cache(functools.partial(train_ten_steps, n_devices=1))
assert_close = functools.partial(chex.assert_trees_all_close, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_seed_trained_separately_matches_parallel_training(name):
    results = train_on_one_device(name)
    assert {leaf.dtype for leaf in jax.tree.leaves(results)} == {np.dtype(np.float64)}
    assert len({losses[-1] for _, losses in results}) == 5
    assert_close([train_ten_steps(name, 1, [seed])[0] for seed in range(5)], results)


@pytest.mark.parametrize("name", MODELS)
def test_two_devices_match_one(name):
    assert_close(train_ten_steps(name, 2), train_on_one_device(name))


@pytest.mark.parametrize(("batch_size", "device_count"), [(31, 1), (33, 2)])
def test_batch_divided_among_spare_devices_matches_one_device(batch_size, device_count, float64):
    def train_one_seed(devices):
        training, table = replace(TEN_STEPS, batch_size=batch_size), Table(sample_normal(50, 4))
        with use_devices(devices):
            run = TrainingRun(MODELS["agni"], training, [Member(table, seed=0)])
        return run.mesh.size, run.train_networks(checkpoint_dir=None, progress=None)

    actual_device_count, networks = train_one_seed(jax.devices())
    assert actual_device_count == device_count
    assert_close(networks, train_one_seed(jax.devices()[:1])[1])


def test_four_devices_match_one_for_every_model(tmp_path):
    process = run_python(FOUR_DEVICE_SCRIPT, tmp_path / "results")
    assert process.returncode == 0, process.stderr
    results = pickle.loads((tmp_path / "results").read_bytes())
    expected = {name: train_on_one_device(name) for name in OBJECTIVES}
    expected["agni, two devices per seed"] = train_ten_steps("agni", 1, range(2), batch_size=32)
    assert_close(results, expected)
