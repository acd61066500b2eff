"""The shared core of one-class methods: training, scoring, calibration and the estimator."""

from oneclass_jax.estimator import Detector, fit_together
from oneclass_jax.execution.devices import use_devices
from oneclass_jax.fitting.recipe import Recipe
from oneclass_jax.scoring.ensemble import Ensemble
from oneclass_jax.scoring.expert import Expert, Verdict
from oneclass_jax.scoring.model import Assessment, Model
from oneclass_jax.table import Spelling, TableEncoder
from oneclass_jax.training.batching import Member, Table
from oneclass_jax.training.config import AdamW, Training
from oneclass_jax.training.engine import Trained, train
from oneclass_jax.training.step import Batch, Objective, TrainState, init_state, train_step

__all__ = [
    "AdamW",
    "Assessment",
    "Batch",
    "Detector",
    "Ensemble",
    "Expert",
    "Member",
    "Model",
    "Objective",
    "Recipe",
    "Spelling",
    "Table",
    "TableEncoder",
    "TrainState",
    "Trained",
    "Training",
    "Verdict",
    "fit_together",
    "init_state",
    "train",
    "train_step",
    "use_devices",
]
