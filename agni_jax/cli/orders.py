"""Demo data: synthetic shop orders, with five anomalies injected into the new ones."""

import numpy as np
import pandas as pd

_PRODUCTS = pd.DataFrame(
    {"price": [4.5, 12.0, 35.0, 120.0], "weight": [0.1, 0.5, 1.2, 9.0]},
    index=["pen", "notebook", "lamp", "chair"],
)


def normal_orders(n_rows: int = 2000, first_number: int = 1, seed: int = 0) -> pd.DataFrame:
    """Generate `n_rows` normal orders, numbered from `first_number`, with the random `seed`."""
    rng = np.random.default_rng(seed)
    products = _PRODUCTS.iloc[rng.choice(len(_PRODUCTS), n_rows, p=[0.35, 0.3, 0.2, 0.15])]
    quantity, is_express = rng.integers(1, 11, n_rows), rng.random(n_rows) < 0.3
    price = (products["price"].to_numpy() * rng.normal(1, 0.04, n_rows)).round(2)
    rating = rng.choice(["3", "4", "5", ""], n_rows, p=[0.15, 0.3, 0.35, 0.2])
    return pd.DataFrame(
        {
            "order": [f"A-{number:05}" for number in range(first_number, first_number + n_rows)],
            "date": pd.bdate_range("2026-03-02", periods=40)[rng.integers(40, size=n_rows)],
            "product": products.index,
            "quantity": quantity,
            "unit_price": price,
            "total": (quantity * price).round(2),
            "weight_kg": (
                quantity * products["weight"].to_numpy() * rng.normal(1, 0.03, n_rows)
            ).round(2),
            "shipping": np.where(is_express, "express", "standard"),
            "delivery_days": np.where(is_express, 1, 4) + rng.integers(0, 2, n_rows),
            "rating": rating,
        }
    )


def new_orders() -> tuple[pd.DataFrame, dict[int, str]]:
    """Return 500 new orders, and a description of each injected anomaly by row index."""
    orders = normal_orders(500, first_number=2001, seed=1)
    lamp_indices = orders.index[(orders["product"] == "lamp") & (orders["shipping"] == "express")]
    first, second, third, fourth, fifth = lamp_indices[:20:4]
    orders.loc[first, "total"] = round(10 * orders.loc[first, "total"], 2)
    orders.loc[second, "delivery_days"] = 9
    orders.loc[third, "weight_kg"] = 60
    orders.loc[fourth, "shipping"] = "drone"
    orders.loc[fifth, "unit_price"] = np.nan
    return orders, {
        first: "a total ten times too high",
        second: "an express order that took nine days",
        third: "lamps as heavy as chairs",
        fourth: "an unknown shipping method",
        fifth: "a missing price",
    }
