"""Runs one method on one table, and counts the errors that it finds and explains."""

import numpy as np
import pandas as pd

from agni_jax import AGNI
from benchmarks.errors.baselines import BASELINES, score_baseline
from benchmarks.errors.injection import DirtyTable
from disent_jax import DisentAD
from oneclass_jax import Detector
from oneclass_jax.reasons import reasons

_DETECTORS = {"agni": AGNI, "disent": DisentAD}
_UNTRAINED_OPTIONS = {"learning_rate": 1e-12, "steps": 1}
DEFAULT_METHODS = [*_DETECTORS, *BASELINES]
METHODS = DEFAULT_METHODS + [f"{name}-untrained" for name in _DETECTORS]
PROTOCOLS = ["scan", "fit"]


def evaluate_method(method: str, table: DirtyTable, protocol: str, seed: int) -> pd.DataFrame:
    """Return one row per kind of error, with the counts that docs/errors.md defines."""
    frame, key = table
    is_train = select_training_rows(table, seed) if protocol == "fit" else None
    is_scored = np.ones(len(frame), bool) if is_train is None else ~is_train
    first_reasons = None
    if method in BASELINES:
        scores = score_baseline(method, frame, is_train, seed)
    else:
        detector = build_detector(method, seed)
        if is_train is None:
            scores = detector.scan(frame)
        else:
            scores = detector.fit(frame[is_train]).anomaly_score(frame[is_scored])
        row_reasons = reasons(detector, frame.iloc[key["row"]], at_most=1)
        first_reasons = [listed[0].column if listed else None for listed in row_reasons]
    found = np.zeros(len(frame))
    found[is_scored] = compute_top_membership(scores, len(key))
    return count_by_kind(key, found[key["row"]], first_reasons)


def build_detector(method: str, seed: int) -> Detector:
    name, _, variant = method.partition("-")
    return _DETECTORS[name](random_state=seed, options=_UNTRAINED_OPTIONS if variant else None)


def select_training_rows(table: DirtyTable, seed: int) -> np.ndarray:
    """Return a mask of a random half of the rows without an error."""
    clean_rows = np.setdiff1d(np.arange(len(table.frame)), table.key["row"])
    selected = np.random.default_rng(seed).permutation(clean_rows)[: len(clean_rows) // 2]
    return np.isin(np.arange(len(table.frame)), selected)


def compute_top_membership(scores: np.ndarray, count: int) -> np.ndarray:
    """Return each row's probability of being among the `count` highest, if ties break randomly."""
    if n_invalid := np.count_nonzero(np.isnan(scores)):
        raise ValueError(f"{n_invalid} of {len(scores)} scores are NaN")
    threshold = np.sort(scores)[-count]
    is_above, is_tied = scores > threshold, scores == threshold
    return is_above + is_tied * (count - is_above.sum()) / is_tied.sum()


def count_by_kind(key: pd.DataFrame, found: np.ndarray, first_reasons: list | None) -> pd.DataFrame:
    """Sum by kind. Reason counts are NaN without `first_reasons` or the key's columns."""
    counts = pd.DataFrame({"kind": key["kind"], "errors": 1, "found": found})
    counts[["reason_column", "reason_related"]] = np.nan
    if first_reasons is not None and key["column"].notna().all():
        is_column = key["column"] == np.array(first_reasons, object)
        is_partner = [
            reason in names for reason, names in zip(first_reasons, key["partners"], strict=True)
        ]
        counts["reason_column"] = is_column.astype(float)
        counts["reason_related"] = (is_column | np.array(is_partner)).astype(float)
    return counts.groupby("kind").sum(min_count=1).reset_index()
