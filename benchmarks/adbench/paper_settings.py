"""The papers' settings for each data set, as arguments of `AGNI.paper` and `DisentAD.paper`."""

from typing import Any


def _build_settings(
    batch_size: int, row_norm: str = "none", patches: bool = False
) -> dict[str, Any]:
    return {"batch_size": batch_size, "row_norm": row_norm, "patches": patches}


# Batch sizes and patches are the paper's Table 5; the row scaling is in the authors' code.
DISENT_SETTINGS = {
    "arrhythmia": _build_settings(64, "minmax"),
    "breastw": _build_settings(64),
    "campaign": _build_settings(2048, "standard"),
    "cardio": _build_settings(128),
    "cardiotocography": _build_settings(128, "minmax"),
    "census": _build_settings(2048),
    "fraud": _build_settings(2048, "standard", patches=True),
    "glass-odds": _build_settings(64, "minmax"),
    "ionosphere-odds": _build_settings(64, "standard", patches=True),
    "mammography": _build_settings(2048),
    "nslkdd": _build_settings(2048, "standard"),
    "optdigits": _build_settings(128, "standard", patches=True),
    "pendigits": _build_settings(128, patches=True),
    "pima": _build_settings(128),
    "satellite": _build_settings(512, "standard", patches=True),
    "satimage-2": _build_settings(512, patches=True),
    "shuttle": _build_settings(2048, "standard", patches=True),
    "thyroid": _build_settings(512, "minmax"),
    "wbc-odds": _build_settings(64),
    "wine": _build_settings(64),
}


def get_disent_settings(dataset: str, protocol: str) -> dict[str, Any]:
    """Return the paper's settings under its own protocol, whose unscaled columns they assume."""
    return DISENT_SETTINGS.get(dataset, {}) if protocol == "disent" else {}


def get_agni_settings(dataset: str, protocol: str) -> dict[str, Any]:
    """Return the paper's smaller encoder settings on its two widest data sets."""
    return {"width": 8, "heads": 4} if dataset in ("census", "internetads") else {}


# The paper's Table A7: data sets by (mask_ratio, n_neighbors).
_AGNI_TUNED_SETTINGS = {
    (0.3, 1): ["annthyroid", "donors", "wdbc", "lymphography"],
    (0.3, 2): ["pima", "speech", "hepatitis"],
    (0.3, 3): ["fault"],
    (0.4, 1): ["cardio", "vertebral", "mammography"],
    (0.4, 2): ["backdoor", "satellite", "letter"],
    (0.4, 3): ["musk", "breastw", "pendigits", "satimage-2", "internetads", "wbc"],
    (0.5, 1): ["cardiotocography", "shuttle", "wine"],
    (0.5, 3): ["census", "mnist"],
    (0.6, 1): ["pageblocks", "campaign", "cover", "stamps", "landsat", "wilt"],
    (0.6, 3): ["wpbc"],
    (0.7, 1): ["aloi", "optdigits", "thyroid"],
    (0.7, 2): ["smtp", "spambase", "yeast"],
    (0.7, 3): ["skin", "fraud", "vowels"],
    (0.8, 1): ["glass", "magic.gamma"],
    (0.8, 2): ["celeba"],
    (0.8, 3): ["http", "waveform", "ionosphere"],
}


def get_agni_tuned_settings(dataset: str, protocol: str) -> dict[str, Any]:
    """Return the settings of the paper's Table A7, which were tuned on test labels."""
    matches = (
        {"mask_ratio": ratio, "n_neighbors": count}
        for (ratio, count), datasets in _AGNI_TUNED_SETTINGS.items()
        if dataset in datasets
    )
    return get_agni_settings(dataset, protocol) | next(matches, {})
