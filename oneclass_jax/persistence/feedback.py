"""The saved keys of a detector's feedback, and its conversion to JSON values and arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oneclass_jax.updating.adjustment import Adjustment
from oneclass_jax.updating.cells import Cells
from oneclass_jax.updating.classifier import Classifier
from oneclass_jax.updating.feedback import Feedback, Reviewed
from oneclass_jax.updating.forest import Forest
from oneclass_jax.updating.reference import Sample
from oneclass_jax.updating.suppression import FalseAlarms

# The saved key of each field, in the order of the fields.
_KEYS: dict[type, tuple[str, ...]] = {
    Adjustment: ("reference", "classifier", "false_alarms"),
    Sample: ("rows", "scores", "folds", "groups"),
    FalseAlarms: ("rows", "contributions", "radii", "groups"),
    Forest: ("roots", "children", "features", "thresholds", "values"),
    Classifier: (
        "anomalies", "forest", "folds", "coefficients", "input_center", "term_centers",
        "term_scales", "floor_knots",
    ),
}  # fmt: skip
_NESTED_TYPES = {
    "reference": Sample,
    "classifier": Classifier,
    "false_alarms": FalseAlarms,
    "forest": Forest,
}


def serialize_feedback_metadata(feedback: Feedback) -> dict[str, Any]:
    """Return the labels of the reviewed rows, and their cells in the category columns."""
    cells, is_anomaly = feedback.reviewed
    return {"is_anomaly": is_anomaly.tolist(), "categories": cells.labels.tolist()}


def serialize_feedback_arrays(feedback: Feedback) -> dict[str, Any]:
    """Return the adjustment, and the other cells of the reviewed rows."""
    arrays = {"adjustment": _serialize_fields(feedback.adjustment)}
    numbers = feedback.reviewed.cells.numbers
    return arrays | {"numbers": numbers} if numbers.size else arrays  # Orbax rejects empty arrays.


def deserialize_feedback(metadata: Mapping[str, Any], arrays: Mapping[str, Any]) -> Feedback:
    """Invert `serialize_feedback_metadata` and `serialize_feedback_arrays`."""
    labels = np.array(metadata["categories"], object)
    cells = Cells(arrays.get("numbers", np.empty((len(labels), 0))), labels)
    reviewed = Reviewed(cells, np.array(metadata["is_anomaly"], bool))
    return Feedback(reviewed, _deserialize_fields(Adjustment, arrays["adjustment"]))


def _serialize_fields(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value
    fields = zip(_KEYS[type(value)], value, strict=True)
    return {key: _serialize_fields(field) for key, field in fields if field is not None}


def _deserialize_fields(cls: type, saved: Mapping[str, Any]) -> Any:
    fields = {
        key: _deserialize_fields(_NESTED_TYPES[key], value) if key in _NESTED_TYPES else value
        for key, value in saved.items()
    }
    return cls(*map(fields.get, _KEYS[cls]))
