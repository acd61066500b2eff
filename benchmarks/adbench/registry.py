"""The methods that `--methods` accepts. To add a variant, add an entry to `METHODS`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from agni_jax import AGNI
from benchmarks.adbench.baselines import Baseline, build_pyod_baseline
from benchmarks.adbench.estimators import Batching, EstimatorMethod
from benchmarks.adbench.paper_settings import (
    get_agni_settings,
    get_agni_tuned_settings,
    get_disent_settings,
)
from benchmarks.harness.method import Method
from disent_jax import DisentAD

_KNN_DETECTOR = "benchmarks.adbench.baselines:KNNDetector"
_TORCH_BASELINE = Baseline(
    "benchmarks.speed.torch_detector:TorchDetector",
    relative_cost=1000,
    requirements=("torch",),
    source_paths=tuple(Path(__file__).parents[1].glob("speed/*.py")),
)
_UNTRAINED = {"steps": 1, "learning_rate": 1e-30}
# The centroid distance only offsets the learned distance, so both are disabled together.
_NO_LEARNED_DISTANCE: dict[str, Any] = {"learned_weight": 0, "center_weight": 0}
_NO_OTHER_TERMS = _NO_LEARNED_DISTANCE | {
    f"{term}_weight": 0 for term in ("ridge", "root", "gap", "tail", "cell")
}
_DISTANCE_ONLY = _NO_OTHER_TERMS | {"network_weight": 0, "steps": 1}
_NETWORK_ONLY = _NO_OTHER_TERMS | {"distance_weight": 0}
_AGNI_PAPER = EstimatorMethod(
    AGNI.paper,
    dataset_settings=get_agni_settings,
    batching=Batching(),
    checkpoints=True,
    relative_cost=500,
)

METHODS: dict[str, Method] = {
    "agni": EstimatorMethod(AGNI),
    "disent": EstimatorMethod(DisentAD),
    "distance-only": EstimatorMethod(DisentAD, {"options": _DISTANCE_ONLY}, relative_cost=3),
    "agni-untrained": EstimatorMethod(AGNI, {"options": _UNTRAINED}),
    "agni-network-only": EstimatorMethod(AGNI, {"options": _NETWORK_ONLY}),
    "agni-no-learned-distance": EstimatorMethod(AGNI, {"options": _NO_LEARNED_DISTANCE}),
    "agni-random-masks": EstimatorMethod(
        AGNI, {"options": _NO_LEARNED_DISTANCE | {"masking": "random"}}
    ),
    "agni-standard-scaling": EstimatorMethod(
        AGNI, {"options": _NO_LEARNED_DISTANCE | {"scaling": "standard"}}
    ),
    "disent-untrained": EstimatorMethod(DisentAD, {"options": _UNTRAINED}),
    "disent-network-only": EstimatorMethod(DisentAD, {"options": _NETWORK_ONLY}),
    "agni-paper": _AGNI_PAPER,
    "agni-paper-a7": replace(_AGNI_PAPER, dataset_settings=get_agni_tuned_settings),
    "disent-paper": EstimatorMethod(
        DisentAD.paper,
        dataset_settings=get_disent_settings,
        scales_columns=False,
        checkpoints=True,
        relative_cost=500,
    ),
    "agni-paper-torch": replace(_TORCH_BASELINE, arguments={"method": "agni"}),
    "disent-paper-torch": replace(_TORCH_BASELINE, arguments={"method": "disent"}),
    "knn": Baseline(_KNN_DETECTOR, {"n_neighbors": 5, "reduction": "largest"}),
    "knn-mean": Baseline(_KNN_DETECTOR, {"n_neighbors": 5, "reduction": "mean"}),
    "iforest": Baseline("benchmarks.adbench.baselines:IsolationForestDetector"),
    "lof": build_pyod_baseline("lof:LOF", relative_cost=3),
    "ocsvm": build_pyod_baseline("ocsvm:OCSVM", relative_cost=30),
    "pca": build_pyod_baseline("pca:PCA", relative_cost=0.2),
    "ecod": build_pyod_baseline("ecod:ECOD", relative_cost=0.5),
    "deepsvdd": build_pyod_baseline("deep_svdd:DeepSVDD", relative_cost=50),
    "vae": build_pyod_baseline("vae:VAE", relative_cost=50),
    "lunar": build_pyod_baseline("lunar:LUNAR", relative_cost=100),
}
