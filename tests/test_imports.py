"""Imports follow the layer order and have no side effects."""

import ast

import pytest

from tests.support import REPOSITORY, run_python

BENCHMARK_ONLY = ["benchmarks", "tests", "torch", "pyod"]
FORBIDDEN = {
    "oneclass_jax": ["agni_jax", "disent_jax", *BENCHMARK_ONLY],
    "agni_jax": ["agni_jax.cli", "disent_jax", *BENCHMARK_ONLY],
    "agni_jax.__main__": BENCHMARK_ONLY,
    "agni_jax.cli": BENCHMARK_ONLY,
    "disent_jax": ["agni_jax", *BENCHMARK_ONLY],
    "benchmarks": ["agni_jax.cli", "tests"],
}
# The top-level modules and subpackages of `oneclass_jax`. Each imports only earlier ones.
CORE_LAYERS = [
    "validation",
    "attention",
    "layers",
    "parameters",
    "checkpoint",
    "runtime",
    "execution",
    "training",
    "scoring",
    "fitting",
    "relations",
    "table",
    "io",
    "drift",
    "updating",
    "persistence",
    "estimator",
    "reasons",
    "report",
]
MAX_TOP_LEVEL_MODULES = 12

IMPORT_ALL_SCRIPT = """
import importlib, os, pkgutil, sys, jax
before = dict(jax.config.values), dict(os.environ)
for name in ("oneclass_jax", "agni_jax", "disent_jax"):
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
assert {name: jax.config.values[name] for name in before[0]} == before[0]
assert all(os.environ.get(name) == before[1].get(name) for name in ("XLA_FLAGS", "JAX_PLATFORMS"))
# JAX refuses this once anything has started its backend.
jax.config.update("jax_num_cpu_devices", 3)
assert jax.device_count("cpu") == 3
"""

LIST_MODULES_SCRIPT = """
import sys, numpy
from agni_jax import AGNI
AGNI()._prepare_fit(numpy.random.default_rng(0).normal(size=(50, 3)))
print(*sys.modules)
"""
SLOW_IMPORTS = {"matplotlib", "orbax.checkpoint", "scipy.stats", "sklearn.metrics"}


def is_within(name, package):
    return f"{name}.".startswith(f"{package}.")


def iter_imports(path):
    """Yield the absolute name of every import in a file, including nested ones."""
    package = path.relative_to(REPOSITORY).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        if isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            for alias in node.names:
                yield ".".join(filter(None, [*base, node.module, alias.name]))


@pytest.mark.parametrize("package", ["oneclass_jax", "agni_jax", "disent_jax", "benchmarks"])
def test_packages_import_only_earlier_packages(package):
    paths = list((REPOSITORY / package).rglob("*.py"))
    assert paths
    for path in paths:
        module = ".".join(path.relative_to(REPOSITORY).with_suffix("").parts)
        layer = max((layer for layer in FORBIDDEN if is_within(module, layer)), key=len)
        for name in iter_imports(path):
            assert not any(is_within(name, other) for other in FORBIDDEN[layer]), (module, name)


def test_core_layers_import_only_earlier_layers():
    root = REPOSITORY / "oneclass_jax"
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        layer = path.relative_to(root).with_suffix("").parts[0]
        allowed = CORE_LAYERS[: CORE_LAYERS.index(layer) + 1]
        for name in iter_imports(path):
            if is_within(name, "oneclass_jax"):
                assert name.split(".")[1] in allowed, (path, name)


def test_core_top_level_module_count_is_bounded():
    assert 0 < len(list((REPOSITORY / "oneclass_jax").glob("*.py"))) <= MAX_TOP_LEVEL_MODULES


def test_importing_changes_no_jax_setting_and_starts_no_backend():
    process = run_python(IMPORT_ALL_SCRIPT)
    assert process.returncode == 0, process.stderr


def test_preparing_a_fit_on_an_array_avoids_slow_imports():
    process = run_python(LIST_MODULES_SCRIPT)
    modules = set(process.stdout.split())
    assert "oneclass_jax.estimator" in modules, process.stderr
    assert not SLOW_IMPORTS & modules
