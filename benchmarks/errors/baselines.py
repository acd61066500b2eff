"""PyOD's detectors, on the encoding that a careful analyst would build for a mixed table."""

import importlib

import numpy as np
import pandas as pd

from benchmarks.errors.columns import convert_to_seconds, infer_column_types

BASELINES = {"knn": "KNN", "lof": "LOF", "iforest": "IForest", "ecod": "ECOD"}
_MAX_ONE_HOT_VALUES = 30
_MIN_LOG_SKEWNESS = 2


def score_baseline(
    name: str, frame: pd.DataFrame, is_train: np.ndarray | None, seed: int
) -> np.ndarray:
    """Fit on the rows in `is_train` and score the others, or fit on and score all if it is None."""
    detector = getattr(importlib.import_module(f"pyod.models.{name}"), BASELINES[name])()
    if name == "iforest":
        detector.set_params(random_state=seed)
    if is_train is None:
        return detector.fit(encode_table(frame, np.ones(len(frame), bool))).decision_scores_
    features = encode_table(frame, is_train)
    return detector.fit(features[is_train]).decision_function(features[~is_train])


def encode_table(frame: pd.DataFrame, is_train: np.ndarray) -> np.ndarray:
    """Return the features of every row, with statistics from the rows in `is_train`."""
    table = infer_column_types(frame)
    scaled, indicators = [], []
    for name, column in table.numbers.join(convert_to_seconds(table.dates)).items():
        train = column[is_train]
        skewness = train.clip(*train.quantile([0.002, 0.998])).skew()
        if name in table.numbers and skewness > _MIN_LOG_SKEWNESS:
            # A logarithm that is also defined for zero and negative amounts.
            column = np.arcsinh(column / train[train != 0].abs().quantile(0.1))
        scaled += [column.fillna(column[is_train].median()), column.isna()]
    for _, column in table.categories.items():
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        counts = np.bincount(codes, is_train)
        # Each row counts itself, so that a new value and a training singleton are equally rare.
        scaled += [np.log(counts[codes] + ~is_train), column.isna()]
        common_codes = np.argsort(-counts, kind="stable")[:_MAX_ONE_HOT_VALUES]
        indicators.append(codes[:, None] == common_codes[counts[common_codes] > 0])
    features = np.column_stack(scaled).astype(float)
    features = np.nan_to_num(features[:, np.ptp(features, axis=0) > 0])
    train_features = features[is_train]
    # A missing indicator that is constant in training is scaled as if one row differed.
    scale = np.where(
        np.ptp(train_features, axis=0) > 0, train_features.std(axis=0), is_train.sum() ** -0.5
    )
    return np.column_stack([(features - train_features.mean(axis=0)) / scale, *indicators])
