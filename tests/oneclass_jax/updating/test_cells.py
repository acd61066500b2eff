import numpy as np
import pandas as pd

from oneclass_jax import TableEncoder
from oneclass_jax.updating.cells import Cells


def test_rebuilt_frame_has_the_features_of_the_original_text():
    dates = pd.date_range("2026-01-13", periods=40).strftime("%d/%m/%Y").to_numpy()
    table = pd.DataFrame(
        {
            "amount": [f"{index % 7},5" for index in range(40)],
            "day": np.random.default_rng(0).permutation(dates),
            "note": "ignored",
            "size": np.tile(np.float32([0.1, 0.7]), 20),
            3: ["red", None, "Blue ", "blue"] * 10,
        }
    )
    encoder = TableEncoder({"note": "ignore", "size": "category"}).fit(table)
    table.loc[0, ["amount", "day", 3]] = "many", "someday", "green"
    table.loc[1, ["amount", "day"]] = None
    rows = np.array([1, 0, 7, 2])
    cells = Cells.read(encoder.read_table(table), rows)
    actual = encoder.transform(cells.build_frame(encoder), lenient=True)
    np.testing.assert_array_equal(actual, encoder.transform(table)[rows])
