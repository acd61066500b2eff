"""The interpretation of a column of labels."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

from oneclass_jax.io.messages import format_list
from oneclass_jax.table.levels import factorize_levels

# In the form of `normalize_labels`, which turns true and false into 1 and 0.
_YES = {"1", "yes", "y", "t", "x"}
_NO = {"0", "no", "n", "f"}
_ANOMALY_WORDS = {
    *("anomaly", "anomalous", "abnormal", "outlier", "error", "fault", "fraud", "bad"),
    *("true positive", "tp"),
}
_NORMAL_WORDS = {
    *("normal", "inlier", "ok", "okay", "fine", "good", "valid", "legit", "legitimate", "benign"),
    *("false alarm", "false positive", "fp"),
}
# Under a column name with one of these words, "yes" does not clearly mean an anomaly.
_NEGATING_WORDS = _NORMAL_WORDS | {"false", "not", "no", "non", "correct", "ignore", "dismiss"}


def normalize_labels(labels: pd.Series) -> pd.Series:
    """Return the level of each label, which is "" if it is missing."""
    indices, levels = factorize_levels(labels)
    texts = labels.astype(levels.dtype).str.strip().str.lower().reset_index(drop=True)
    # As labels, "none" and "-" mean "no anomaly" rather than a missing value.
    return levels.iloc[indices].reset_index(drop=True).mask(texts.isin(["none", "-"]), texts)


def select_anomaly_labels(
    labels: Iterable[str], column_name: str, requested: Sequence[str]
) -> set[str]:
    """Return those of the normalized, non-empty `labels` that mean an anomaly.

    Args:
        labels: What a reviewer has typed.
        column_name: The name of their column.
        requested: The values of `--anomaly`, which replace the known words for an anomaly.

    Raises:
        ValueError: If the meaning of a label is unknown or ambiguous.

    >>> sorted(select_anomaly_labels(["yes", "fraud", "false_alarm", "0"], "review", []))
    ['fraud', 'yes']
    """
    words = {label: " ".join(re.split(r"(?<=\w)[-_ ]+", label)) for label in labels}
    normal = {label for label, word in words.items() if word in _NO | _NORMAL_WORDS}
    anomalous = {label for label, word in words.items() if word in _YES | _ANOMALY_WORDS}
    selected = set(normalize_labels(pd.Series(requested, dtype=str))) if requested else anomalous
    unknown = words.keys() - selected - normal
    # A single other label is the opposite, unless it is a word for an anomaly itself.
    if requested and len(others := words.keys() - selected) == 1 and others <= unknown:
        unknown = {label for label in others if words[label] in _ANOMALY_WORDS}
    if unknown:
        raise ValueError(
            f"column {column_name!r} has labels of unknown meaning: "
            f"{format_list(map(repr, sorted(unknown)), max_count=8)}. Use yes or anomaly, no or "
            "normal, and empty cells for unreviewed rows, or pass --anomaly VALUE"
        )
    name_words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column_name)
    is_negated = _NEGATING_WORDS & set(map(str.lower, name_words))
    if not requested and is_negated and words.keys() & (_YES | _NO):
        raise ValueError(
            f"yes or 1 in a column named {column_name!r} may mean a normal row. Pass the label of "
            "anomalies as --anomaly VALUE, such as --anomaly no"
        )
    return selected
