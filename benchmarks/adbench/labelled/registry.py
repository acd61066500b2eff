"""The methods that `--methods` accepts with `--labelled-anomalies`."""

from agni_jax import AGNI
from benchmarks.adbench.labelled.baselines import SupervisedBaseline
from benchmarks.adbench.labelled.estimators import FeedbackMethod
from benchmarks.harness.method import Method
from disent_jax import DisentAD

_BALANCED = {"class_weight": "balanced"}

LABELLED_METHODS: dict[str, Method] = {
    "agni": FeedbackMethod(AGNI),
    "disent": FeedbackMethod(DisentAD),
    "agni-updated": FeedbackMethod(AGNI, updates=True),
    "disent-updated": FeedbackMethod(DisentAD, updates=True),
    "boosting": SupervisedBaseline("sklearn.ensemble:HistGradientBoostingClassifier", _BALANCED),
    "extra-trees": SupervisedBaseline("sklearn.ensemble:ExtraTreesClassifier", _BALANCED),
    "devnet": SupervisedBaseline(
        "pyod.models.devnet:DevNet", {}, 50, ("pyod", "torch"), seed_argument="random_seed"
    ),
    "xgbod": SupervisedBaseline("pyod.models.xgbod:XGBOD", {}, 200, ("pyod", "xgboost")),
}
