"""The pure functions under a caller's own transformations, and on other platforms."""

import functools
import re

import chex
import jax
import numpy as np
import optax
import pytest

from agni_jax import Memory, PaperAGNI
from agni_jax.paper.model import PaperState
from disent_jax import PaperDisent
from oneclass_jax import Batch, init_state, train_step
from tests.oneclass_jax.small_models import MODELS
from tests.support import sample_normal, sample_params

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

# Not Adam, which would amplify rounding errors in gradients that are mathematically zero.
OPTIMIZER = optax.sgd(0.1)
ROWS = sample_normal(2, 8, 4).astype(np.float32)


def assert_transforms_agree(function, *stacked):
    """Check that `pmap` of `vmap` matches `jit` on two stacked inputs; return the `jit` results."""
    inputs = [jax.tree.map(lambda leaf, i=i: leaf[i], stacked) for i in range(2)]
    jitted = jax.jit(function)
    expected = jax.device_get([jitted(*arguments) for arguments in inputs])
    # Each device gets both inputs, in the opposite order to the other.
    permuted = jax.tree.map(lambda leaf: np.stack([leaf, leaf[::-1]]), stacked)
    mapped = jax.device_get(jax.pmap(jax.vmap(function))(*permuted))
    for device, batch_index in np.ndindex(2, 2):
        actual = jax.tree.map(lambda leaf, at=(device, batch_index): leaf[at], mapped)
        chex.assert_trees_all_close(actual, expected[device ^ batch_index], rtol=1e-4, atol=1e-5)
    return expected


@pytest.mark.parametrize("name", MODELS)
def test_first_step_works_under_jit_vmap_and_pmap(name):
    model = MODELS[name]

    def run_first_step(seed, rows):
        batch = Batch.of(rows)
        before = init_state(model, OPTIMIZER, jax.random.key(seed), batch)
        after, loss = train_step(model, OPTIMIZER, before, batch)
        return before, after, loss

    first, second = assert_transforms_agree(run_first_step, np.arange(2), ROWS)
    before, after, loss = first
    assert (before.step, after.step) == (0, 1)
    assert loss != second[-1]
    assert not np.array_equal(*(jax.tree.leaves(state.params)[0] for state in (before, after)))


@pytest.mark.parametrize("name", MODELS)
def test_apply_and_score_work_under_jit_vmap_and_pmap(name):
    model = MODELS[name]
    params = [sample_params(model, ROWS[0], seed) for seed in range(2)]
    fitted = [model.freeze(weights, sample_normal(20, 4).astype(np.float32)) for weights in params]

    def run_inference(params, fitted, rows):
        return model.apply(params, rows).score, model.score(fitted, rows)

    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *zip(params, fitted, strict=True))
    chex.assert_shape(assert_transforms_agree(run_inference, *stacked, ROWS)[0], (8,))


def trace_at_paper_size(model, operation):
    """Trace with enough rows and columns for the CPU path to use blocks."""
    rows = jax.ShapeDtypeStruct((128, 21), np.float32)
    batch = Batch(rows, jax.ShapeDtypeStruct((128,), np.float32))
    initialize = functools.partial(init_state, model, OPTIMIZER)
    state = jax.eval_shape(initialize, jax.random.key(0), batch)
    if operation == "step":
        return jax.jit(functools.partial(train_step, model, OPTIMIZER)).trace(state, batch)
    if isinstance(model, PaperDisent):
        fitted = model.freeze(sample_params(model, np.zeros(rows.shape, rows.dtype)))
    else:
        fitted = jax.eval_shape(functools.partial(build_state, model), state.params, rows)
    return jax.jit(model.score).trace(fitted, rows)


def build_state(model, params, rows):
    """`PaperAGNI.freeze` as a function that can be traced, which avoids compiling it."""
    output = model.apply(params, rows)
    memory = Memory.from_signatures(
        output.signature, output.neighbor_latent, np.ones(len(rows), bool)
    )
    return PaperState(params, memory)


@pytest.mark.parametrize("operation", ["step", "score"])
@pytest.mark.parametrize("model", [PaperAGNI(), PaperDisent()], ids=["agni", "disent"])
def test_accelerator_programs_lower_and_loop_only_over_layers(model, operation):
    traced = trace_at_paper_size(model, operation)
    loops = {
        platform: get_trip_counts(traced.lower(lowering_platforms=(platform,)).as_text())
        for platform in ("cpu", "cuda", "tpu")
    }
    layers = {getattr(model.config, "layers", None)}
    assert loops["cuda"] <= layers
    assert loops["tpu"] <= layers
    if operation == "step":
        assert loops["cpu"] - layers


def get_trip_counts(program):
    """Return the bound of each loop in a StableHLO program."""
    bounds = re.findall(r"cond \{\s+%\S+ = stablehlo\.constant dense<(\d+)>", program)
    assert len(bounds) == program.count("stablehlo.while")
    return set(map(int, bounds))
