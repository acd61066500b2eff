import time
from dataclasses import dataclass

import jax
import numpy as np
import psutil
import pytest

from oneclass_jax import AdamW, Batch
from oneclass_jax.execution import traces
from tests.support import run_python

ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


@dataclass(frozen=True)
class UserSettings:
    optimizer: AdamW


def set_option(request, name, value):
    previous_value = jax.config.values[name]
    request.addfinalizer(lambda: jax.config.update(name, previous_value))
    jax.config.update(name, value)


@pytest.fixture
def is_traced(request, tmp_path):
    """Return a function that calls a new jitted function, and returns whether it was traced."""
    jax.jit(lambda x: x + 1)(ROWS)  # JAX opens its cache once, and must not use `tmp_path`.
    set_option(request, "jax_compilation_cache_dir", str(tmp_path))

    def call_function(settings, rows=ROWS):
        calls = []

        def scale_rows(batch):
            calls.append(batch)
            return {"batch": batch._replace(rows=2 * batch.rows), "absent": None}

        result = jax.jit(traces.cache_trace(scale_rows, settings))(Batch.of(rows))
        np.testing.assert_array_equal(result["batch"].rows, 2 * rows)
        assert result["absent"] is None
        return bool(calls)

    return call_function


def test_function_is_traced_once_for_each_setting_shape_and_option(is_traced):
    assert is_traced(AdamW(0.1))
    assert not is_traced(AdamW(0.1))
    assert is_traced(AdamW(0.2))
    assert is_traced(AdamW(0.1), ROWS.T)
    with jax.default_matmul_precision("highest"):
        assert is_traced(AdamW(0.1))
    assert not is_traced(AdamW(0.1))


def test_changed_source_is_traced_again(is_traced, monkeypatch):
    assert is_traced(AdamW(0.1))
    monkeypatch.setattr(traces, "_hash_source", lambda package: "other")
    assert is_traced(AdamW(0.1))


def test_source_that_changed_after_process_start_has_no_hash(monkeypatch):
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: time.time())
    assert traces._hash_source.__wrapped__("oneclass_jax")
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: 0)
    assert traces._hash_source.__wrapped__("oneclass_jax") is None


@pytest.mark.parametrize("settings", [UserSettings(AdamW(0.1)), (AdamW(0.1), set_option)])
def test_settings_from_other_packages_are_not_cached(is_traced, settings):
    assert is_traced(settings)
    assert is_traced(settings)


def test_disabled_cache_writes_nothing(is_traced, request, tmp_path):
    set_option(request, "jax_enable_compilation_cache", False)
    assert is_traced(AdamW(0.1))
    assert not any(tmp_path.iterdir())


def test_unusable_directory_disables_the_cache(is_traced, tmp_path):
    (tmp_path / "traces").write_text("a file")
    assert is_traced(AdamW(0.1))
    assert is_traced(AdamW(0.1))


FIT_SCRIPT = """
import sys, jax, numpy as np
from disent_jax import DisentAD, EmbeddedDisent
jax.config.update("jax_enable_compilation_cache", sys.argv[1] != "off")
jax.config.update("jax_disable_most_optimizations", True)
if sys.argv[1] == "warm":
    EmbeddedDisent.apply = None
rows = np.random.default_rng(0).normal(size=(50, 3))
print(DisentAD(random_state=0, options={"steps": 5}).fit(rows).anomaly_score(2 * rows).tolist())
"""


def test_new_process_fits_without_tracing_and_gives_the_same_scores():
    results = [run_python(FIT_SCRIPT, state) for state in ("off", "cold", "warm")]
    assert [result.returncode for result in results] == [0, 0, 0], results
    assert len({result.stdout for result in results}) == 1
