"""Runs a case with JAX, through the same code as the estimators."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

import agni_jax.paper.model
import disent_jax.paper
from benchmarks.speed.cases import STORED_ROW_COUNT, Case
from oneclass_jax import AdamW, Batch, Member, Recipe, Table, init_state, train
from oneclass_jax.scoring.fitted import FittedModel
from oneclass_jax.scoring.scaling import Scaling
from oneclass_jax.scoring.stored import StoredRows
from oneclass_jax.training.batching import BatchSampler
from oneclass_jax.training.step import Params

_SHARED_BATCH_COUNT = 64


def build_paper_recipe(method: str, n_rows: int = 1, patches: bool = False) -> Recipe:
    """Return the published recipe of `method`. `n_rows` applies to AGNI, `patches` to Disent-AD."""
    if method == "agni":
        return agni_jax.paper.model.build_paper_recipe(n_rows)
    return disent_jax.paper.build_paper_recipe(patches)


class SharedInputs(NamedTuple):
    """What PyTorch needs to repeat the computation of the first seed."""

    params: Params
    optimizer: AdamW
    batch_indices: np.ndarray
    """Row indices of the first training steps, shape `(n_steps, batch_size)`."""
    stored_rows: np.ndarray


class JaxRunner:
    """The JAX implementation of a case.

    Args:
        case: The case to run.
        n_cores: Number of CPU devices to create.
    """

    def __init__(self, case: Case, n_cores: int) -> None:
        jax.config.update("jax_num_cpu_devices", n_cores)
        recipe = build_paper_recipe(case.method, patches=case.has_patches)
        self.case = case
        self.model: Any = recipe.model
        self.training = replace(recipe.training, batch_size=case.batch_size, epochs=None, steps=1)
        self.inputs = self._build_inputs()
        params, stored_rows = self.inputs.params, self.inputs.stored_rows
        if case.task == "train":
            tables = (Table(case.sample_training_rows(seed)) for seed in range(case.n_seeds))
            self.members = [Member(table, seed) for seed, table in enumerate(tables)]
            return
        self.rows, self.state = case.sample_scored_rows(), self.model.freeze(params, stored_rows)
        if case.task == "row":
            self.rows, self.state = jax.device_put((self.rows, self.state))
            self.score_row = jax.jit(self.model.score)
        else:
            stored = StoredRows.sample(stored_rows, STORED_ROW_COUNT * self.model.retrieves, 0)
            scaling = Scaling.fit(stored_rows, "none")
            self.fitted = FittedModel(self.model, params, self.state, scaling, stored, np.empty(0))

    def run(self, n_units: int) -> tuple[float, np.ndarray]:
        """Do `n_units` of work; return its seconds, and the first seed's losses or the scores."""
        if self.case.task == "train":
            # The first progress call follows the initialization, and the last the final step.
            times: list[float] = []
            results = train(
                self.model,
                replace(self.training, steps=n_units),
                self.members,
                progress=lambda *_: times.append(time.perf_counter()),
            )
            return times[-1] - times[0], results[0].losses
        start_time = time.perf_counter()
        if self.case.task == "score":
            scores = self.fitted.compute_scores(self.rows[:n_units])
        else:
            for _ in range(n_units):
                scores = self.score_row(self.state, self.rows).block_until_ready()
        return time.perf_counter() - start_time, np.asarray(scores)

    def get_peak_device_bytes(self) -> int | None:
        """Return the peak accelerator memory, or None on a CPU."""
        stats = jax.local_devices()[0].memory_stats()
        return stats["peak_bytes_in_use"] if stats else None

    def _build_inputs(self) -> SharedInputs:
        rows, optimizer = self.case.sample_training_rows(0), self.training.optimizer
        sampler = BatchSampler(np.arange(len(rows)), self.training, 0)
        # On the CPU, which compiles this faster and gives the same random numbers.
        with jax.default_device(jax.devices("cpu")[0]):
            initialize = jax.jit(
                lambda key, batch: init_state(self.model, optimizer.build(), key, batch).params,
                compiler_options={"xla_backend_optimization_level": 0},
            )
            params = jax.device_get(initialize(jax.random.key(0), Batch.of(rows[:4])))
        stored_rows = self.case.sample_rows(STORED_ROW_COUNT, seed=2)
        batch_indices = sampler.get_batches(0, _SHARED_BATCH_COUNT)
        return SharedInputs(params, optimizer, batch_indices, stored_rows)
