"""`agni update`: add normal rows or reviewed rows to a saved detector."""

import logging
import sys
from argparse import Namespace
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from agni_jax.cli.console import ExitCode
from agni_jax.cli.labels import normalize_labels, select_anomaly_labels
from agni_jax.cli.options import build_reader, build_spelling
from oneclass_jax import Detector
from oneclass_jax.io.results import find_result_columns, restore_input
from oneclass_jax.persistence.archive import check_model_path
from oneclass_jax.table import FormatVotes
from oneclass_jax.table.frames import convert_to_pandas, find_columns

_logger = logging.getLogger(__name__)


def run_update(options: Namespace) -> ExitCode:
    """Update `options.model` with `options.table`, and save it to `options.output`."""
    if options.anomaly and options.label is None:
        raise ValueError("--anomaly requires --label COLUMN")
    check_model_path(options.output)
    detector = Detector.load(options.model).set_params(verbose=sys.stderr.isatty())
    with build_reader(options).open() as file:
        label_index = _find_label_column(options.label, file.column_names, detector)
        # Unreviewed rows are dropped, but they too show the format of their columns.
        votes = FormatVotes(detector.encoder_, build_spelling(options, file.dialect))
        chunks, label_chunks = [], []
        for chunk in file.iter_chunks():
            rows = convert_to_pandas(restore_input(_drop_column(chunk, label_index, detector)))
            votes.add_chunk(rows)
            if label_index is None:
                _check_no_labels(chunk, detector)
            else:
                labels = normalize_labels(_convert_column(chunk, label_index))
                rows = rows[(labels != "").to_numpy(bool)]
                label_chunks.append(labels[labels != ""])
            chunks.append(rows)
    frame = pd.concat(chunks, ignore_index=True)
    if frame.empty:
        raise ValueError(f"column {options.label!r} of {file.name} has no labels")
    table = detector.with_spelling(votes).encoder_.read_table(frame)

    if label_index is None:
        _logger.info(f"Adding {len(frame):,} rows of {file.name} as normal rows")
        detector.partial_fit(table)
    else:
        labels, name = pd.concat(label_chunks), file.column_names[label_index]
        is_anomaly = labels.isin(select_anomaly_labels(labels.unique(), name, options.anomaly))
        _logger.info(
            f"Learning from {len(frame):,} reviewed rows of {file.name}: {is_anomaly.sum():,} "
            f"anomalous and {(~is_anomaly).sum():,} normal"
        )
        detector.add_feedback(table, np.asarray(is_anomaly))
    _logger.info(f"Rows that score above {detector.threshold_:.3g} will be flagged")
    detector.save(options.output)
    _logger.info(f"Wrote {options.output}, which contains training rows and reviewed rows")
    return ExitCode.SUCCESS


def _find_label_column(label: str | None, names: list[str], detector: Detector) -> int | None:
    if label is None:
        return None
    [index] = find_columns([label], names)
    if names[index] in find_result_columns(names):
        raise ValueError(
            f"column {label!r} holds the detector's own results, also for unreviewed rows; "
            "enter the labels in a new column"
        )
    if names[index] in detector.encoder_.active_columns_:
        raise ValueError(f"column {label!r} is an input of the model; enter labels in a new column")
    return index


def _drop_column(chunk: pa.Table, index: int | None, detector: Detector) -> pa.Table:
    """A model that was fitted on an array matches columns by position, so the labels must go."""
    return chunk if index is None or detector.encoder_.by_name_ else chunk.remove_column(index)


def _convert_column(chunk: pa.Table, index: int) -> pd.Series:
    return convert_to_pandas(chunk.select([index])).iloc[:, 0]


def _check_no_labels(chunk: pa.Table, detector: Detector) -> None:
    """Refuse a reviewed score file, whose confirmed anomalies would be learned as normal."""
    names = chunk.column_names
    if not (results := find_result_columns(names)):
        return
    for index, name in enumerate(names):
        if name in results or name in detector.column_types_:
            continue
        labels, anomaly_labels = set(normalize_labels(_convert_column(chunk, index))), set()
        if "" in labels or index > names.index(results[0]):
            with suppress(ValueError):
                anomaly_labels = select_anomaly_labels(labels - {""}, name, [])
        if anomaly_labels:
            raise ValueError(
                f"column {name!r} marks rows as anomalies. Pass --label {name!r} to learn from it, "
                "or delete the column to add every row as normal"
            )
