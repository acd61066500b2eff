"""Feature scaling: an affine step in float64 on the host, and the rest in float32 anywhere."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from oneclass_jax.scoring.robust import ARCSINH_SCALE, ColumnStatistics, compute_column_statistics

ScalingKind = Literal["none", "standard", "soft"]

# Scaled values are clipped here: far outside any training data, with a square that fits float32.
_CLIP_LIMIT = 1e6
_NO_SENTINELS = np.empty((0, 3))


class Standardizer(NamedTuple):
    """The transform `(x - center) / scale`, with both arrays of shape `(n_features,)`."""

    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray) -> "Standardizer":
        """Fit each column's mean and standard deviation, or raise `ValueError` on overflow."""
        with np.errstate(over="ignore", invalid="ignore"):
            center, scale = rows.mean(axis=0), rows.std(axis=0)
        if (overflowing := np.flatnonzero(~np.isfinite(scale))).size:
            raise ValueError(f"feature {overflowing[0]} has values whose squares overflow float64")
        # The mean of equal values has a rounding error, which must not become the column's scale.
        low, high = rows.min(axis=0), rows.max(axis=0)
        is_constant = (high - low <= 4 * np.spacing(np.abs(center))) | (scale == 0)
        return cls(center, scale).override_columns(is_constant, low, 1)

    def override_columns(self, mask: ArrayLike, center: ArrayLike, scale: float) -> "Standardizer":
        """Return a copy with `center` and `scale` in the columns where `mask` is True."""
        return Standardizer(np.where(mask, center, self.center), np.where(mask, scale, self.scale))

    def transform(self, rows: np.ndarray) -> np.ndarray:
        """Return `(rows - center) / scale` as a new array."""
        with np.errstate(over="ignore"):
            standardized = rows - self.center
            standardized /= self.scale
        return standardized

    def inverse_transform(self, rows: np.ndarray) -> np.ndarray:
        """Invert `transform`."""
        return rows * self.scale + self.center


class Compression(NamedTuple):
    """The steps of a `Scaling` after its `pre_transform`, for NumPy or JAX arrays."""

    limit: np.ndarray
    post_transform: Standardizer | None

    def transform(self, rows: Any) -> Any:
        """Clip `rows`, and apply arcsinh and `post_transform` if there is one."""
        xp = rows.__array_namespace__()
        rows = xp.clip(rows, -self.limit[None], self.limit[None])
        if self.post_transform is None:
            return rows
        center, scale = self.post_transform
        return (xp.asinh(rows) - center[None]) / scale[None]

    def pad_columns(self, width: int) -> "Compression":
        """Return a float32 copy for `width` columns, which maps zero padding to zero."""

        def pad(values: np.ndarray, fill_value: float) -> np.ndarray:
            padding = np.full(width - len(values), fill_value)
            return np.concatenate([values, padding], dtype=np.float32)

        limit = pad(np.minimum(self.limit, np.finfo(np.float32).max), 1)
        if self.post_transform is None:
            return Compression(limit, None)
        center, scale = self.post_transform
        return Compression(limit, Standardizer(pad(center, 0), pad(scale, 1)))


class Scaling(NamedTuple):
    """The transform from features to a network's input.

    Attributes:
        pre_transform: Applied first, after the replacement of `sentinels`.
        limit: The magnitude to which each column is then clipped, shape `(n_features,)`.
        post_transform: If present, arcsinh is applied next, followed by this transform.
        sentinels: Rows of a feature index, a value, and the value that replaces it.

    >>> column = np.array([[0.0], [1.0], [2.0], [100.0]])
    >>> scaling = Scaling.fit(column, "soft")
    >>> np.allclose(scaling.decode(scaling.encode(column)), column, atol=1e-4)
    True
    """

    pre_transform: Standardizer
    limit: np.ndarray
    post_transform: Standardizer | None = None
    sentinels: np.ndarray = _NO_SENTINELS

    @classmethod
    def fit(cls, rows: np.ndarray, kind: ScalingKind, prescaled: ArrayLike = False) -> "Scaling":
        """Fit a scaling.

        Args:
            rows: Training features, shape `(n_rows, n_features)`.
            kind: "soft" ignores extreme values and applies arcsinh before standardizing, so that
                they do not compress the rest of their column.
            prescaled: A mask of the features that are only centered.

        Raises:
            ValueError: If `kind` is "standard" and a feature's variance overflows.
        """
        limit = np.full(rows.shape[1], _CLIP_LIMIT)
        if kind == "none":
            max_magnitude = max(1.0, float(rows.max()), -float(rows.min()))
            identity = Standardizer(np.zeros(rows.shape[1]), np.ones(rows.shape[1]))
            return cls(identity, limit * max_magnitude)
        if kind == "standard":
            standard = Standardizer.fit(rows)
            return cls(standard.override_columns(prescaled, standard.center, 1), limit)
        statistics = [
            ColumnStatistics(column.mean(), ARCSINH_SCALE, _CLIP_LIMIT, 0, 1 / ARCSINH_SCALE)
            if is_prescaled
            else compute_column_statistics(column, _CLIP_LIMIT)
            for column, is_prescaled in zip(
                np.ascontiguousarray(rows.T, np.float64),
                np.broadcast_to(prescaled, rows.shape[1]),
                strict=True,
            )
        ]
        median, scale, limit, mean, deviation = np.array(
            [entry[:-1] for entry in statistics]
        ).T.copy()
        sentinels = [
            (index, *pair) for index, entry in enumerate(statistics) for pair in entry.sentinels
        ]
        post_transform = Standardizer(mean, deviation)
        return cls(
            Standardizer(median, scale), limit, post_transform, np.reshape(sentinels, (-1, 3))
        )

    @property
    def compression(self) -> Compression:
        """The steps that follow `standardize`."""
        return Compression(self.limit, self.post_transform)

    def drop_sentinels(self) -> "Scaling":
        """Return a copy under which repeated extreme values stay extreme."""
        return self._replace(sentinels=_NO_SENTINELS)

    def standardize(self, rows: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """Replace the sentinels and apply `pre_transform`, the steps that need float64."""
        standardized = self.pre_transform.transform(rows)
        center, scale = self.pre_transform
        for index, value, replacement in self._iter_sentinels():
            standardized[rows[:, index] == value, index] = (replacement - center[index]) / scale[
                index
            ]
        with np.errstate(over="ignore"):
            return standardized.astype(dtype, copy=False)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """Scale features of shape `(n_rows, n_features)`, and return them as float32."""
        scaled = self.compression.transform(self.standardize(np.asarray(rows), np.float64))
        return scaled.astype(np.float32, order="C")

    def decode(self, rows: np.ndarray) -> np.ndarray:
        """Invert `encode`, up to clipping and rounding."""
        if self.post_transform:
            bound = np.arcsinh(self.limit)
            rows = np.sinh(np.clip(self.post_transform.inverse_transform(rows), -bound, bound))
        features = self.pre_transform.inverse_transform(rows)
        if self.post_transform:  # A constant column's scale only detects changes.
            is_constant = self.limit < _CLIP_LIMIT
            features[:, is_constant] = self.pre_transform.center[is_constant]
        for index, value, replacement in self._iter_sentinels():
            center, scale = (values[index] for values in self.pre_transform)
            if replacement != center:
                features[np.abs(features[:, index] - replacement) < 1e-5 * scale, index] = value
        return features

    def _iter_sentinels(self) -> Iterator[tuple[int, float, float]]:
        return ((int(index), value, replacement) for index, value, replacement in self.sentinels)
