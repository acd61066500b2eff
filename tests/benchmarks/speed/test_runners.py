"""Both runners must do the same work. With a GPU, this also covers PyTorch's CUDA graphs."""

import jax
import numpy as np
import pytest

from benchmarks.speed.cases import Case, build_cases
from benchmarks.speed.jax_runner import JaxRunner

torch = pytest.importorskip("torch", reason="needs the benchmark extra")
torch_runner = pytest.importorskip("benchmarks.speed.torch_runner")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("task", ["train", "score", "row"])
def test_torch_runner_matches_jax_runner(task, unoptimized_compilation):
    case = Case("disent", task, n_columns=3, batch_size=8, n_seeds=2)
    runner = JaxRunner(case, jax.config.values["jax_num_cpu_devices"])
    n_threads = torch.get_num_threads()
    peer = torch_runner.TorchRunner(case, runner.inputs, DEVICE, n_threads, False, (0, 1), 2)
    (_, expected), (_, actual) = runner.run(12), peer.run(12)
    assert len(actual) == (1 if task == "row" else 12)
    np.testing.assert_allclose(actual, expected, rtol=2e-3 if DEVICE == "cuda" else 1e-4)


def test_seed_counts_apply_only_to_training():
    cases = build_cases(["disent"], ["train", "score"], [5, 1], [36], 0, shape_seed=0)
    assert cases == [
        Case("disent", "train", 36, 512, n_seeds=5),
        Case("disent", "train", 36, 512, n_seeds=1),
        Case("disent", "score", 36, 512, n_seeds=1),
    ]
