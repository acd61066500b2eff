import chex
import jax
import numpy as np
import pytest

from disent_jax import DisentConfig, DisentNetwork, EmbeddedDisent, PaperDisent
from oneclass_jax.layers import apply_params
from tests.support import sample_normal, sample_params


@pytest.mark.parametrize(
    "settings",
    [{}, {"heads": 3, "patches": True}, {"heads": 1, "complement": True, "row_norm": "minmax"}],
)
def test_network_with_shared_token_layers_equals_the_papers(settings, float64):
    config, rows = DisentConfig(width=4, **settings), sample_normal(5, 7)
    shared = sample_params(PaperDisent(config), rows)
    params = sample_params(EmbeddedDisent(config), rows)
    params |= {name: shared[name] for name in params.keys() & shared.keys()}
    params["places"] = np.zeros_like(params["places"])
    for name, layer in (("first", "encoder0"), ("last", "decoder2")):
        for key, values in shared[layer].items():
            params[f"{name}_{key}"] = np.broadcast_to(values, params[f"{name}_{key}"].shape)

    output = jax.jit(EmbeddedDisent(config).apply)(params, rows)
    expected = jax.jit(lambda params: apply_params(DisentNetwork(config), params, rows))(shared)

    chex.assert_equal_shape([output.log_scales, output.reconstructions])
    chex.assert_trees_all_close(output._replace(log_scales=None), expected, rtol=1e-9, atol=1e-12)
