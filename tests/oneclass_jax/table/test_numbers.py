import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from oneclass_jax.table import TableEncoder
from oneclass_jax.table.numbers import (
    classify_number,
    classify_numbers,
    parse_number,
    parse_numbers,
)

VALUES = np.append(np.random.default_rng(0).normal(0, 3000, 50).round(2), [0.5, -12.25])


def swap_separators(text):
    return text.translate(str.maketrans(".,", ",."))


@pytest.mark.parametrize(
    "format_number",
    [
        str,
        "{:e}".format,
        " {:+,.2f} ".format,
        "${:,.2f}".format,
        lambda value: swap_separators(f"{value:.2f}"),
        lambda value: swap_separators(f"{value:,.2f} €"),
        lambda value: swap_separators(f"{value:,.2f}").replace(".", "\u00a0"),
        lambda value: f"({-value})" if value < 0 else str(value),
    ],
)
def test_formatted_numbers_round_trip(format_number):
    table = pd.DataFrame({"x": list(map(format_number, VALUES))})
    np.testing.assert_allclose(TableEncoder().fit_transform(table)[:, 0], VALUES, rtol=1e-6)


@pytest.mark.parametrize(
    ("cell", "expected"),
    {
        " $-   ": 0,
        "12.50-": -12.5,
        "₹1,23,456.00": 123456,
        "TRUE": 1,
        "": np.nan,
        "N/A": np.nan,
        "#DIV/0!": np.inf,
        "1,5": np.inf,
    }.items(),
)
def test_parse_number_handles_accounting_missing_and_invalid_cells(cell, expected):
    np.testing.assert_equal(parse_number(cell, "."), expected)


def test_vectorized_paths_match_the_scalar_rules_on_random_text():
    rng = np.random.default_rng(0)
    tokens = [*"0001159..,,-+e $()", "000", "234", "nan", "inf"]
    cells = ["".join(rng.choice(tokens, rng.integers(6))) for _ in range(3000)]
    text = pa.array(["sliced off", *cells], pa.large_string())[1:]
    for decimal in ".,":
        expected = [parse_number(cell, decimal) for cell in cells]
        np.testing.assert_array_equal(parse_numbers(text, decimal, "x"), expected)
    indices, classes = classify_numbers(text)
    assert [classes[index] for index in indices] == list(map(classify_number, cells))
    # A column that Arrow can cast as a whole takes a third path.
    for cell in cells[:500]:
        column = pa.array(["1.5"] * 20 + [cell], pa.large_string())
        np.testing.assert_equal(parse_numbers(column, ".", "x")[-1], parse_number(cell, "."))
