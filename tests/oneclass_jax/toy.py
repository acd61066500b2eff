"""A third method, written against the public API only: a noisy linear autoencoder."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from oneclass_jax import AdamW, Assessment, Detector, Member, Model, Recipe, Table, Training
from tests.support import sample_normal


@dataclass(frozen=True)
class Bottleneck(Model):
    rank: int = 1
    noise: float = 0.1

    def init(self, key, batch):
        shape = (batch.rows.shape[1], self.rank)
        return {"basis": jax.random.uniform(key, shape, batch.rows.dtype, -0.5, 0.5)}

    def loss(self, params, batch, key):
        noise = jax.random.uniform(key, batch.rows.shape, batch.rows.dtype, -self.noise, self.noise)
        return batch.mean(self.score(params, batch.rows + noise))

    def freeze(self, params, stored):
        return params

    def assess(self, fitted, rows, skipped=None):
        expected = rows @ fitted["basis"] @ fitted["basis"].T
        return Assessment((rows - expected)[:, None] ** 2, expected, jnp.ones((len(rows), 1, 1, 1)))


TRAINING = Training(AdamW(0.03, anneal=True), batch_size=8, steps=200)


class BottleneckDetector(Detector):
    def __init__(self, options=None, false_alarm_rate=0.01, random_state=0, verbose=False):
        self.options = options
        self.false_alarm_rate = false_alarm_rate
        self.random_state = random_state
        self.verbose = verbose

    def _recipe(self, n_rows, n_columns):
        return Recipe(Bottleneck(), TRAINING)


def build_members(n_members=3):
    """Return members with distinct seeds and rows, and a partial last batch."""
    return [
        Member(Table(sample_normal(19 + seed, 3, seed=seed).astype(np.float32)), seed)
        for seed in range(n_members)
    ]
