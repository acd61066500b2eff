"""One raw table and its fitted detectors, which tests share to avoid compilations."""

import functools

from agni_jax import AGNI
from agni_jax.cli.orders import new_orders, normal_orders
from disent_jax import DisentAD

METHODS = {"agni": AGNI, "disent": DisentAD}
NORMAL = normal_orders(700)
NEW, ANOMALIES = new_orders()
ANOMALY_COLUMNS = ["total", "delivery_days", "weight_kg", "shipping", "unit_price"]


def build_detector(method, **arguments):
    return METHODS[method](column_types={"order": "ignore"}, random_state=0, **arguments)


@functools.cache
def get_fitted_detector(method):
    return build_detector(method).fit(NORMAL)
