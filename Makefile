PYTHON ?= python3
# Cases that `make gpu` compiles concurrently. Lower it for fewer than 16 cores or 80 GB on the GPU.
GPU_JOBS ?= 6
BIN := .venv/bin

.PHONY: demo test lint gpu

demo: .venv/installed
	$(BIN)/python -m benchmarks.adbench --seeds 5 --datasets builtin

test: .venv/installed-dev
	$(BIN)/python -m pytest -n auto --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Installs nothing: for an image that already has JAX and PyTorch for its GPU.
gpu:
	$(PYTHON) -c 'import jax; jax.devices("gpu")'
	JAX_DEFAULT_MATMUL_PRECISION=highest $(PYTHON) -m pytest -q tests/oneclass_jax/scoring/test_search.py \
		tests/agni_jax/attention/test_fused_kernels.py tests/agni_jax/test_default.py tests/benchmarks/speed
	$(PYTHON) -m benchmarks.adbench --seeds 5 --datasets builtin
	$(PYTHON) -m benchmarks.speed --quick --jobs $(GPU_JOBS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
