"""The speed comparison is valid only if both implementations compute the same function."""

import jax
import numpy as np
import pytest

from agni_jax import PaperAGNI
from disent_jax import DisentConfig, PaperDisent
from oneclass_jax import Batch
from tests.support import compute_relative_error, sample_normal, sample_params

torch = pytest.importorskip("torch", reason="needs the benchmark extra")
torch_models = pytest.importorskip("benchmarks.speed.torch_models")

ROWS, STORED = sample_normal(12, 7), sample_normal(20, 7, seed=1)
MODELS = {
    "agni": ("agni", PaperAGNI()),
    "disent": ("disent", PaperDisent(DisentConfig(width=8))),
    "disent-patches": ("disent", PaperDisent(DisentConfig(width=8, patches=True))),
}


@pytest.mark.parametrize("name", MODELS)
def test_torch_model_matches_jax_loss_gradient_and_scores(name, float64, unoptimized_compilation):
    method, model = MODELS[name]
    params, rows = sample_params(model, ROWS, spread=0.2), torch.from_numpy(ROWS)
    torch_model = torch_models.TORCH_MODELS[method](params)

    step = jax.jit(jax.value_and_grad(model.loss))
    loss, gradients = step(params, Batch.of(ROWS), jax.random.key(0))
    torch_loss = torch_model.compute_loss(rows)
    torch_loss.backward()
    assert torch_loss.item() == pytest.approx(float(loss), rel=1e-9)
    # Loading the JAX gradients as weights converts them to PyTorch's layout.
    actual = torch.cat(
        [p.detach().ravel() for p in torch_models.TORCH_MODELS[method](gradients).parameters()]
    )
    expected = torch.cat([p.grad.ravel() for p in torch_model.parameters()])
    assert compute_relative_error(actual.numpy(), expected.numpy()) < 1e-9

    with torch.no_grad():
        expected = torch_model.eval()(
            rows, torch_model.encode_memory(torch.from_numpy(STORED))
        ).numpy()
    scores = jax.jit(model.score)(model.freeze(params, STORED), ROWS)
    np.testing.assert_allclose(scores, expected, rtol=1e-9)
