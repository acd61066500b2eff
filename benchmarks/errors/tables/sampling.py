"""The distributions that the table generators share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_SYLLABLES = [consonant + vowel for consonant in "bdfghklmnprstvw" for vowel in "aeiou"]


class GeneratedTable(NamedTuple):
    """A table, and its groups of dependent columns, each as space-separated names."""

    frame: pd.DataFrame
    relations: Sequence[str]


class Sampler:
    """Draws columns of `n_rows` values from `rng`."""

    def __init__(self, rng: np.random.Generator, n_rows: int) -> None:
        self.rng, self.n_rows = rng, n_rows

    def draw_zipf(self, n_values: int, exponent: float = 1.0, size: int = 0) -> np.ndarray:
        """Return indices below `n_values`, with probability proportional to rank ** -exponent."""
        weights = np.arange(1, n_values + 1) ** -float(exponent)
        return self.rng.choice(n_values, size or self.n_rows, p=weights / weights.sum())

    def draw_choice(self, weights: dict[Any, float], size: int = 0) -> np.ndarray:
        """Return keys of `weights`, with probability proportional to their values."""
        probabilities = np.array(list(weights.values())) / sum(weights.values())
        return self.rng.choice(list(weights), size or self.n_rows, p=probabilities)

    def draw_mask(self, probability: float | np.ndarray) -> np.ndarray:
        return self.rng.random(self.n_rows) < probability

    def draw_factor(self, sigma: float | np.ndarray) -> np.ndarray:
        """Return log-normal factors with median 1."""
        return self.rng.lognormal(0, sigma, self.n_rows)

    def draw_noise(self, scale: float | np.ndarray) -> np.ndarray:
        """Return heavy-tailed noise: Student's t with 5 degrees of freedom."""
        return scale * self.rng.standard_t(5, self.n_rows)

    def draw_times(self, start: str, n_days: int, weekend_weight: float = 1) -> pd.DatetimeIndex:
        """Return ascending timestamps, mostly in the daytime and denser toward the end."""
        days = pd.date_range(start, periods=n_days)
        weights = np.linspace(1, 1.6, n_days) * np.where(days.day_of_week > 4, weekend_weight, 1)
        indices = self.rng.choice(n_days, self.n_rows, p=weights / weights.sum())
        hours = self.rng.normal(13.5, 3.8, self.n_rows) % 24
        return add_time(days[indices], hours * 3600, "s").sort_values()

    def draw_names(self, n_names: int, suffixes: Sequence[str] = ("",)) -> np.ndarray:
        """Return distinct pronounceable names."""
        names: dict[str, None] = {}
        while len(names) < n_names:
            indices = self.rng.integers(len(_SYLLABLES), size=self.rng.integers(2, 5))
            stem = "".join(_SYLLABLES[index] for index in indices).title()
            names[stem + suffixes[int(self.rng.integers(len(suffixes)))]] = None
        return np.array(list(names))

    def draw_codes(self, prefix: str, n_codes: int) -> np.ndarray:
        """Return distinct codes such as "C-04217", whose order carries no information."""
        numbers = self.rng.choice(100_000, n_codes, replace=False)
        return np.array([f"{prefix}{number:05}" for number in numbers])

    def add_exceptions(self, values: np.ndarray, probability: float) -> np.ndarray:
        """Replace each value by that of a random row, with `probability`."""
        return np.where(self.draw_mask(probability), self.rng.permutation(values), values)


def add_time(times: pd.DatetimeIndex, amounts: np.ndarray, unit: Any = "D") -> pd.DatetimeIndex:
    """Return `times` plus `amounts` of `unit`, rounded to whole units."""
    return times + pd.to_timedelta(np.round(amounts), unit=unit)


def set_missing(values: Any, is_missing: np.ndarray) -> pd.Series:
    return pd.Series(values).mask(is_missing)


def map_values(values: np.ndarray, mapping: dict[Any, Any]) -> np.ndarray:
    return np.array([mapping[value] for value in values])
