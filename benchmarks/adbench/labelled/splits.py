"""Splits in which some test anomalies become labelled training rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler

from benchmarks.data.splits import PROTOCOLS, LabeledTable, Split, Splitter

LABELS_PER_WRONG_LABEL = 10
_TEST_ROWS_PER_TRAINING_ROW = 2
_MIN_SAMPLED_ANOMALIES = 50


class LabelledSplit(NamedTuple):
    """The data of one run with one number of labels.

    Attributes:
        split: The normal training rows, and the test rows without the labelled ones.
        anomalies: The labelled anomalies, shape `(n_labels, n_columns)`.
        noisy_anomalies: The same, with one in `LABELS_PER_WRONG_LABEL` replaced by a normal row.
    """

    split: Split
    anomalies: np.ndarray
    noisy_anomalies: np.ndarray


@dataclass(frozen=True)
class LabelledSplitter(Splitter):
    """A `Splitter` that also selects the labelled rows.

    Attributes:
        label_counts: The numbers of labelled anomalies. A smaller set is a subset of a larger one.
        max_training_rows: The size of a sample of the training rows. The test rows are then sampled
            to about twice that size, with the same fraction of each class but at least 50
            anomalies. None keeps all rows.
    """

    label_counts: tuple[int, ...] = (10,)
    max_training_rows: int | None = None

    def split_with_labels(
        self, table: LabeledTable, seed: int, raw: bool = False
    ) -> list[LabelledSplit]:
        """Return a split for each label count that is at most half of the test anomalies.

        All have the same training rows. `raw` skips the protocol's column scaling.
        """
        train, test, is_anomaly = self.split_table(table, seed, raw=True)
        rng = np.random.default_rng([seed, 1])
        anomalies = rng.permutation(np.flatnonzero(is_anomaly))
        normals = rng.permutation(np.flatnonzero(~is_anomaly))
        fraction = 1.0
        if limit := self.max_training_rows:
            train = train[rng.permutation(len(train))[:limit]]
            fraction = _TEST_ROWS_PER_TRAINING_ROW * limit / len(test)
        scaler = StandardScaler().fit(train)
        scale = (
            np.asarray if raw or not PROTOCOLS[self.protocol].scales_columns else scaler.transform
        )

        splits = []
        for count in (count for count in self.label_counts if 2 * count <= len(anomalies)):
            n_wrong = count // LABELS_PER_WRONG_LABEL
            n_anomalies = max(math.ceil(fraction * len(anomalies)), _MIN_SAMPLED_ANOMALIES)
            n_normals = math.ceil(fraction * len(normals))
            kept = np.sort(
                np.append(anomalies[count:][:n_anomalies], normals[n_wrong:][:n_normals])
            )
            noisy = np.append(normals[:n_wrong], anomalies[n_wrong:count])
            split = Split(scale(train), scale(test[kept]), is_anomaly[kept])
            splits.append(LabelledSplit(split, scale(test[anomalies[:count]]), scale(test[noisy])))
        return splits
