"""Extremely randomized trees as plain arrays, which can be saved without pickling."""

__lazy_modules__ = ["sklearn.tree"]  # It imports scipy.stats, which scoring does not need.

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import sklearn
from sklearn.tree import ExtraTreeRegressor

_MAX_DEPTH = 20


class Forest(NamedTuple):
    """The nodes of all trees. A leaf is its own left and right child.

    Attributes:
        roots: The first node of each tree, shape `(n_trees,)`.
        children: Shape `(n_nodes, 2)`. The second child takes values above the threshold.
        features, thresholds: The split of each node, shape `(n_nodes,)`.
        values: The weighted fraction of anomalies in each node, shape `(n_nodes,)`.
    """

    roots: np.ndarray
    children: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    values: np.ndarray

    @classmethod
    def fit(cls, samples: Iterable[tuple[np.ndarray, np.ndarray]]) -> "Forest":
        """Grow one tree on each pair of normal and anomalous rows, with balanced class weights."""
        random_state, parts, n_nodes = np.random.RandomState(0), [], 0
        for normals, anomalies in samples:
            counts = np.array([len(normals), len(anomalies)])
            rows = np.concatenate([normals, anomalies], dtype=np.float32)
            model = ExtraTreeRegressor(
                max_features="sqrt", max_depth=_MAX_DEPTH, random_state=random_state
            )
            with sklearn.config_context(skip_parameter_validation=True):
                targets, weights = np.repeat([0.0, 1.0], counts), np.repeat(1 / counts, counts)
                tree = model.fit(rows, targets, weights, check_input=False).tree_
            children = np.column_stack([tree.children_left, tree.children_right])
            children = n_nodes + np.where(children < 0, np.arange(len(children))[:, None], children)
            parts.append(
                ([n_nodes], children, tree.feature.clip(0), tree.threshold, tree.value.ravel())
            )
            n_nodes += len(children)
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def predict_trees(self, rows: np.ndarray, gains: np.ndarray | None = None) -> np.ndarray:
        """Return each tree's prediction for each row, shape `(n_rows, n_trees)`.

        Args:
            rows: Shape `(n_rows, n_features)`.
            gains: An array like `rows`, to which each split on a row's paths adds its change of the
                prediction.
        """
        cells, children = rows.astype(np.float32).ravel(), self.children.ravel()
        leaves = np.tile(self.roots, len(rows))
        pending = np.arange(len(leaves))
        nodes, offsets = leaves.copy(), pending // len(self.roots) * rows.shape[1]
        while len(nodes):
            indices = offsets + self.features[nodes]
            leaves[pending] = successors = children[
                2 * nodes + (cells[indices] > self.thresholds[nodes])
            ]
            if gains is not None:
                changes = self.values[successors] - self.values[nodes]
                gains += np.bincount(indices, changes, gains.size).reshape(gains.shape)
            moved = np.flatnonzero(successors != nodes)
            nodes, offsets, pending = successors[moved], offsets[moved], pending[moved]
        return self.values[leaves].reshape(len(rows), len(self.roots))
