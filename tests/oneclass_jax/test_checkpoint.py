"""An interrupted run resumes to a bit-identical result."""

import signal
from dataclasses import replace
from pathlib import Path

import chex
import numpy as np
import pytest

from oneclass_jax import AdamW, Table, train
from oneclass_jax.checkpoint import restore_checkpoint, save_checkpoint, write_arrays
from tests.oneclass_jax.toy import TRAINING, Bottleneck, build_members
from tests.support import run_python

KILL_HALFWAY_SCRIPT = """
import os, signal, sys, jax
jax.config.update("jax_num_cpu_devices", 2)
from oneclass_jax.training import engine
from oneclass_jax import train
from tests.oneclass_jax.toy import TRAINING, Bottleneck, build_members

def kill_process(completed, total):
    if completed >= total / 2:
        os.kill(os.getpid(), signal.SIGKILL)

engine._CHECKPOINT_SECONDS = 0
train(Bottleneck(), TRAINING, build_members(), checkpoint_dir=sys.argv[1], progress=kill_process)
"""


def run_training(directory=None, model=None, training=TRAINING, members=None):
    """Return the trained networks and the completed steps at each progress call."""
    progress_calls = []
    networks = train(
        model or Bottleneck(),
        training,
        members or build_members(),
        checkpoint_dir=directory,
        progress=lambda completed, total: progress_calls.append(completed),
    )
    return networks, progress_calls


def interrupt_training(directory, min_steps):
    def raise_interrupt(completed, total):
        if completed >= min_steps:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(
            Bottleneck(),
            TRAINING,
            build_members(),
            checkpoint_dir=directory,
            progress=raise_interrupt,
        )


def assert_resumes(directory, min_steps):
    networks, progress_calls = run_training(directory)
    assert progress_calls[0] > min_steps
    chex.assert_trees_all_equal(networks, run_training()[0], strict=True)


@pytest.mark.parametrize("name", ["run", "run[1]"])
def test_interrupted_run_resumes_to_identical_result(name, tmp_path):
    interrupt_training(tmp_path / name, min_steps=1)
    interrupt_training(tmp_path / name, min_steps=300)
    assert_resumes(tmp_path / name, min_steps=300)


def test_killed_process_resumes_to_identical_result(tmp_path):
    process = run_python(KILL_HALFWAY_SCRIPT, tmp_path)
    assert process.returncode == -signal.SIGKILL, process.stderr
    assert_resumes(tmp_path, min_steps=300)


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    run_training(directory)
    return directory


def test_finished_run_is_not_retrained(finished_directory):
    networks, progress_calls = run_training(finished_directory)
    assert progress_calls == [600]
    chex.assert_trees_all_equal(networks, run_training()[0])


def override_last_member(**overrides):
    *others, last = build_members()
    return {"members": [*others, last._replace(**overrides)]}


def build_perturbed_table():
    rows = build_members()[-1].table.rows
    rows[7, 1] += 1e-3
    return Table(rows)


OTHER_RUNS = {
    "model": {"model": Bottleneck(noise=0.2)},
    "optimizer": {"training": replace(TRAINING, optimizer=AdamW(0.03))},
    "length": {"training": replace(TRAINING, steps=201)},
    "seed": override_last_member(seed=9),
    "positions": override_last_member(positions=np.arange(10)),
    "data": override_last_member(table=build_perturbed_table()),
}


@pytest.mark.parametrize("name", OTHER_RUNS)
def test_run_with_different_inputs_does_not_resume(finished_directory, name):
    networks, _ = run_training(finished_directory, **OTHER_RUNS[name])
    chex.assert_trees_all_equal(networks, run_training(**OTHER_RUNS[name])[0])


def test_only_the_latest_checkpoint_is_kept_and_incomplete_ones_are_ignored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory, template = Path("run"), {"a": np.zeros(2)}
    assert restore_checkpoint(directory, template) is template
    for step in (9, 10):
        save_checkpoint(directory, {"a": np.full(2, step / 3)}, step)
    (directory / "11.orbax-checkpoint-tmp" / "state").mkdir(parents=True)
    assert restore_checkpoint(directory, template)["a"].tolist() == [10 / 3] * 2

    save_checkpoint(directory, {"a": np.ones(2)}, 11)
    assert [path.name for path in directory.iterdir() if path.name != "metadata"] == ["11"]
    assert restore_checkpoint(directory, template)["a"].tolist() == [1, 1]


def test_checkpoint_with_a_released_directory_name_is_restored(tmp_path):
    write_arrays(tmp_path / "step-7", {"weights": np.arange(3.0)})
    restored = restore_checkpoint(tmp_path, {"weights": np.zeros(3)})
    np.testing.assert_array_equal(restored["weights"], [0, 1, 2])
