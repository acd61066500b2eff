"""The PyTorch models as a detector, for the accuracy benchmark."""

import math
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.speed.jax_runner import build_paper_recipe
from benchmarks.speed.torch_models import (
    TORCH_MODELS,
    build_memory,
    build_optimizer,
    run_training_step,
)
from oneclass_jax import Batch

_TOKENS_PER_BLOCK = 2048


class TorchDetector:
    """A paper's recipe in eager PyTorch, with PyOD's interface."""

    def __init__(self, method: str, n_features: int, random_state: int) -> None:
        self.method, self.generator = method, torch.Generator().manual_seed(random_state)
        # JAX initializes the weights here, outside the benchmark's timed region.
        batch = Batch.of(np.zeros((4, n_features), np.float32))
        jax_model: Any = build_paper_recipe(method).model
        params = jax.jit(jax_model.init)(jax.random.key(random_state), batch)
        self.model: Any = TORCH_MODELS[method](params)

    def fit(self, X: np.ndarray) -> None:
        """Train on the normal rows `X`, shape `(n_rows, n_features)`."""
        training: Any = build_paper_recipe(self.method, len(X)).training
        rows = torch.tensor(X, dtype=torch.float32)
        optimizer = build_optimizer(self.model, training.optimizer)
        for _ in range(training.epochs):
            shuffled = rows[torch.randperm(len(rows), generator=self.generator)]
            # Equal batch sizes, since a short last batch could have too few neighbors.
            for batch in shuffled.tensor_split(math.ceil(len(rows) / training.batch_size)):
                run_training_step(self.model.compute_loss, optimizer, batch)
        self.memory = build_memory(self.model.eval(), rows)

    @torch.no_grad()
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        """Return the anomaly score of each row of `X`."""
        blocks = torch.tensor(X, dtype=torch.float32).split(max(1, _TOKENS_PER_BLOCK // X.shape[1]))
        return torch.cat([self.model(block, self.memory) for block in blocks]).numpy()
