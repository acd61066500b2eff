"""Every test sees two CPU devices and treats silent rank promotion as an error."""

import os
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    """Workers and subprocesses share one compilation cache, temporary unless one is set."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        directory = tempfile.TemporaryDirectory()
        config.add_cleanup(directory.cleanup)
        settings = {
            "jax_compilation_cache_dir": directory.name,
            "jax_compilation_cache_max_size": 2**32,
        }
        for name, value in settings.items():
            os.environ[name.upper()] = str(value)
            jax.config.update(name, value)


@pytest.fixture(scope="session", autouse=True)
def _disable_trace_cache():
    """A stored trace would not reflect a test's patches. Subprocesses still use the cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oneclass_jax.execution.programs.cache_trace", lambda function, _: function)
        yield


@pytest.fixture
def float64():
    """Enable 64-bit floats."""
    with jax.enable_x64():
        yield


@pytest.fixture
def unoptimized_compilation():
    """Compile without optimizations."""
    with _disable_optimizations():
        yield


@pytest.fixture
def short_training(unoptimized_compilation, monkeypatch):
    """Train for ten steps only. The distance terms still detect anomalies."""
    monkeypatch.setattr("oneclass_jax.training.batching.BatchSampler.total_steps", 10)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Disable optimizations for doctests, which cannot use the fixtures of this directory."""
    with _disable_optimizations() if isinstance(item, pytest.DoctestItem) else nullcontext():
        return (yield)


@contextmanager
def _disable_optimizations():
    """Skip machine-code optimization, which takes far longer than running a tiny model."""
    previous_value = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", previous_value)


@pytest.fixture(scope="session")
def shared():
    """The directory of external data and reference values beside the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the external data in ../shared")
    return directory
