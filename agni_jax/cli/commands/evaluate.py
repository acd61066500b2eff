"""`agni evaluate`: fit on half of the normal rows, and test on the rest and all anomalies."""

import logging
from argparse import Namespace

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from agni_jax.cli.console import ExitCode
from agni_jax.cli.labels import normalize_labels
from agni_jax.cli.options import build_detector, build_reader, log_column_types
from oneclass_jax import TableEncoder
from oneclass_jax.io.messages import format_list
from oneclass_jax.table.frames import convert_to_pandas, find_columns

_logger = logging.getLogger(__name__)

_N_NEIGHBORS = 5


def run_evaluate(options: Namespace) -> ExitCode:
    """Print the accuracy of the detector and two baselines on the labeled `options.table`."""
    with build_reader(options).open() as file:
        frame = convert_to_pandas(file.read_all())
    labels = frame.pop(frame.columns[find_columns([options.label], frame.columns)[0]])
    normal_indices, anomaly_indices = _split_by_label(labels, options.anomaly)
    if len(normal_indices) < 2 * _N_NEIGHBORS:
        raise ValueError(
            f"evaluation needs at least {2 * _N_NEIGHBORS} normal rows, got {len(normal_indices)}"
        )

    detector = build_detector(options, file.dialect)
    # Infer types on the full table: a random half of a row-number column is not consecutive.
    encoder = TableEncoder(detector.column_types, detector.spelling).fit(frame)
    time_ordered = encoder.in_time_order_ if options.time_order is None else options.time_order
    detector.set_params(
        column_types=encoder.types_, spelling=encoder.spellings_, time_ordered=time_ordered
    )
    if not time_ordered:
        normal_indices = np.random.default_rng(options.seed).permutation(normal_indices)
    train_indices, held_out_indices = np.split(normal_indices, [len(normal_indices) // 2])
    train = frame.iloc[train_indices]
    test = frame.iloc[np.concatenate([held_out_indices, anomaly_indices])]
    _logger.info(
        f"Fitting on {'the first' if time_ordered else 'a random'} half of the normal rows "
        f"({len(train):,}); testing on the other {len(held_out_indices):,} and "
        f"{len(anomaly_indices):,} anomalies"
    )
    log_column_types(encoder, time_ordered)
    scores = {options.method: detector.fit(train).anomaly_score(test)}
    scores |= _score_baselines(detector.encoder_, train, test, options.seed)

    is_anomaly = np.arange(len(test)) >= len(held_out_indices)
    print(f"{'method':10}{'AUROC':>7}{'AUPR':>7}")
    for name, values in (scores | {"chance": np.zeros(len(test))}).items():
        auroc, aupr = roc_auc_score(is_anomaly, values), average_precision_score(is_anomaly, values)
        print(f"{name:10}{auroc:7.3f}{aupr:7.3f}")
    is_flagged = scores[options.method] > detector.threshold_
    print(
        f"\nAt a false-alarm rate of {100 * detector.false_alarm_rate_:.3g}%, {options.method} "
        f"flags {is_flagged[is_anomaly].mean():.1%} of the anomalies and "
        f"{is_flagged[~is_anomaly].mean():.1%} of the normal rows."
    )
    return ExitCode.SUCCESS


def _split_by_label(labels: pd.Series, anomaly_labels: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the normal rows and of the anomalies. Unlabeled rows are neither."""
    values = normalize_labels(labels)
    counts = values[values != ""].value_counts()
    original_texts = {value: str(labels[values == value].iloc[0]) for value in counts.index[:100]}
    examples = format_list(map(repr, original_texts.values()), max_count=8)
    summary = f"column {labels.name!r} contains {examples or 'no labels'}"
    if anomaly_labels:
        anomaly_values = normalize_labels(pd.Series(anomaly_labels))
        if (is_unknown := ~anomaly_values.isin(counts.index)).any():
            unknown_label = anomaly_labels[is_unknown.argmax()]
            raise ValueError(f"no row has the label {unknown_label!r}; {summary}")
    elif len(counts) < 2:
        raise ValueError(f"{summary}, but evaluation needs both normal rows and anomalies")
    elif len(counts) > 2 or counts.iloc[0] == counts.iloc[1]:
        raise ValueError(f"{summary}; select the anomaly labels with --anomaly VALUE")
    else:
        anomaly_values = counts.index[1:]
    is_anomaly = values.isin(anomaly_values).to_numpy(bool)
    hint = "" if anomaly_labels else "; it is the rarer value, and --anomaly VALUE selects another"
    selected = format_list(anomaly_labels or [original_texts[anomaly_values[0]]])
    _logger.info(
        f"Taking {labels.name} = {selected} as the anomaly ({is_anomaly.sum():,} rows){hint}"
    )
    if n_unlabeled := len(values) - counts.sum():
        _logger.info(f"Skipping {n_unlabeled:,} rows without a label")
    is_normal = ~is_anomaly & (values != "").to_numpy(bool)
    return np.flatnonzero(is_normal), np.flatnonzero(is_anomaly)


def _score_baselines(
    encoder: TableEncoder, train: pd.DataFrame, test: pd.DataFrame, seed: int
) -> dict[str, np.ndarray]:
    """Score `test` with kNN and Isolation Forest on the encoder's features, standardized."""
    train_features, test_features = encoder.transform(train), encoder.transform(test)
    scaler = StandardScaler().fit(train_features)
    train_features, test_features = (
        np.where(encoder.prescaled_, features, scaler.transform(features))
        for features in (train_features, test_features)
    )
    neighbor_index = NearestNeighbors(n_neighbors=_N_NEIGHBORS).fit(train_features)
    distances, _ = neighbor_index.kneighbors(test_features)
    forest = IsolationForest(random_state=seed).fit(train_features)
    return {"knn-mean": distances.mean(axis=1), "iforest": -forest.score_samples(test_features)}
