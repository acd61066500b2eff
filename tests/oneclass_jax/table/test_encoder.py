import json

import chex
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

from oneclass_jax.persistence import schema
from oneclass_jax.table import ColumnsLeftOut, Spelling, TableEncoder
from oneclass_jax.table.columns import MAX_CATEGORIES
from oneclass_jax.table.reading import MAX_COLUMNS
from oneclass_jax.table.text import MAX_CELL_LENGTH
from tests.support import sample_normal

pytestmark = pytest.mark.filterwarnings("ignore::oneclass_jax.table.ColumnsLeftOut")
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": sample_normal(200).round(3),
        "Gap Size": np.where(np.arange(200) % 10, sample_normal(200, seed=1).round(3), np.nan),
        "color": RNG.choice(["red", "green", "blue"], 200),
        "grade": pd.Categorical(RNG.choice(["a", "b"], 200)),
        "paid": RNG.random(200) < 0.5,
        "code": RNG.choice(["007", "120"], 200),
        "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(RNG.integers(60, size=200), "D"),
        "row": np.arange(200),
        "customer_id": RNG.permutation(10**5)[:200],
        "note": [f"call number {n}" for n in range(200)],
        "unused": np.nan,
    }
)
FEATURES = TableEncoder(dict.fromkeys(TABLE.columns[7:], "ignore")).fit_transform(TABLE)


def test_fit_infers_types_and_warns_of_ignored_columns():
    with pytest.warns(ColumnsLeftOut, match="'row'.*'customer_id'.*'note'.*'unused'"):
        encoder = TableEncoder().fit(TABLE)
    column_types = ["number"] * 2 + ["category"] * 4 + ["date"] + ["ignore"] * 4
    assert encoder.types_ == dict(zip(TABLE.columns, column_types, strict=True))
    chex.assert_shape(FEATURES, (200, 1 + 2 + 3 + 1 + 1 + 1 + 2))
    assert np.isfinite(FEATURES).all()


def test_types_can_be_overridden():
    requested = {"code": "number", "row": "number", "size": "ignore"}
    assert TableEncoder(requested).fit(TABLE).types_.items() >= requested.items()
    for types, message in [({"sizes": "number"}, "it has 'size'"), ({"size": "real"}, "'real'")]:
        with pytest.raises(ValueError, match=message):
            TableEncoder(types).fit(TABLE)


def test_text_and_polars_give_the_same_features():
    np.testing.assert_allclose(TableEncoder().fit_transform(TABLE.astype(str)), FEATURES)
    frame = pytest.importorskip("polars").from_pandas(TABLE)
    np.testing.assert_allclose(TableEncoder().fit_transform(frame), FEATURES)
    np.testing.assert_allclose(TableEncoder().fit(TABLE).transform(frame.lazy()), FEATURES)


def test_columns_match_by_name():
    encoder = TableEncoder().fit(TABLE)
    other = TABLE.iloc[:, 6::-1].assign(extra=1).rename(columns={"Gap Size": "gap_size "})
    np.testing.assert_array_equal(encoder.transform(other), FEATURES)
    with pytest.raises(ValueError, match="missing the column 'paid'"):
        encoder.transform(TABLE.drop(columns="paid"))
    with pytest.raises(ValueError, match="2 columns named 'size'"):
        encoder.transform(pd.concat([TABLE, TABLE["size"]], axis=1))


def test_single_row_matches_the_bulk_result():
    encoder, text = TableEncoder().fit(TABLE), TABLE.astype(str)
    for row in range(12):
        for table in (TABLE, text):
            np.testing.assert_array_equal(encoder.transform(table[row : row + 1])[0], FEATURES[row])
    with pytest.raises(ValueError, match="'size' should hold numbers"):
        encoder.transform(TABLE.assign(size="large"))


def test_decode_inverts_transform():
    encoder, names = TableEncoder().fit(TABLE), list(TABLE.columns[:6])
    decoded = encoder.decode(FEATURES)
    pd.testing.assert_frame_equal(decoded[names].astype(object), TABLE[names].astype(object))
    assert (encoder.decode(FEATURES, observed=TABLE)["day"] == TABLE["day"]).all()


def test_category_width_is_bounded():
    table = pd.DataFrame({"shop": [f"shop {n % 5000}" for n in range(20_000)]})
    chex.assert_shape(TableEncoder().fit_transform(table), (20_000, 13))


@pytest.mark.parametrize(
    ("cells", "cycles"),
    [
        (TABLE["day"].mask(TABLE.index == 7, pd.Timestamp("1900-01-01")), ["week"]),
        (pd.period_range("2020-01", periods=50, freq="M").repeat(4), ["year"]),
        (TABLE["day"].dt.strftime("%Y%m%d").astype(int), ["week"]),
        ([f"{hour}:15" for hour in RNG.integers(8, 18, 200)], ["day"]),
    ],
)
def test_dates_get_only_the_cycles_that_they_cover(cells, cycles):
    assert TableEncoder().fit(pd.DataFrame({"date": cells})).columns_["date"].cycles == cycles


def test_counters_are_ignored():
    counters = {
        "Unnamed: 0": RNG.permutation(500)[:200],
        "order_id": np.arange(200) // 3,
        "when": [f"{8 + n // 60}:{n % 60:02}" for n in range(200)],
    }
    assert (
        TableEncoder().fit(TABLE[["size"]].assign(**counters)).left_out_.keys() == counters.keys()
    )


@pytest.mark.parametrize(
    ("name", "cells", "column_type"),
    [
        ("exit", RNG.choice(["Junction 12", "Junction 14", "Market-01"], 200), "category"),
        ("price", ["05", *(f"{price:.2f}" for price in 50 + sample_normal(199))], "number"),
        ("agent", RNG.choice(["3.2.10", "3.2.11", "4.1.12"], 200), "category"),
        ("app_version", RNG.choice(["22.04.10", "2026.1.3"], 200), "category"),
        ("speed_ver", sample_normal(200), "number"),
        ("stock", ["06", *RNG.integers(10, 9000, 199).astype(str)], "number"),
        ("qty", [f"{count:04}" for count in RNG.integers(1, 50, 200)], "number"),
        ("zip", RNG.choice(["02134", *["60614"] * 19], 200), "category"),
        ("revenue", RNG.uniform(1e9, 2e9, 200), "number"),
        ("time", RNG.integers(1, 200_000, 200), "number"),
        ("response_time", np.sort(sample_normal(200)), "number"),
    ],
)
def test_inference_separates_similar_types(name, cells, column_type):
    encoder = TableEncoder().fit(pd.DataFrame({name: cells}))
    assert (encoder.types_, encoder.in_time_order_) == ({name: column_type}, False)


def test_ignoring_a_requested_date_warns():
    with pytest.warns(ColumnsLeftOut, match="'day'"):
        TableEncoder({"day": "date"}).fit(TABLE[["size"]].assign(day="2026-01-01"))


def test_unparseable_training_cells_warn():
    with pytest.warns(UserWarning, match="'size' holds no number in 1 of its cells, such as 'TBD'"):
        TableEncoder().fit(TABLE[["size"]].astype(str).replace(str(TABLE["size"][3]), "TBD"))


def test_tables_over_a_limit_are_rejected():
    with pytest.raises(ValueError, match=f"limit is {MAX_COLUMNS:,}"):
        TableEncoder().fit(np.zeros((2, MAX_COLUMNS + 1)))
    with pytest.raises(ValueError, match=f"'note'.*limit is {MAX_CELL_LENGTH:,}"):
        TableEncoder().fit(TABLE.assign(note="x" * (MAX_CELL_LENGTH + 1)))
    many = pd.DataFrame({"shop": np.arange(MAX_CATEGORIES + 1)})
    with pytest.raises(ValueError, match=f"'shop'.*limit is {MAX_CATEGORIES:,}"):
        TableEncoder({"shop": "category"}).fit(many)


@pytest.mark.parametrize("name", ["ai4i2020", "german_credit", "insurance_claims", "skab_valve"])
def test_real_tables_encode_equally_from_typed_and_from_text_cells(shared, name):
    path, separator = shared / f"data/tables/{name}.csv", ";" if name == "skab_valve" else ","
    typed, text = (pd.read_csv(path, sep=separator, dtype=dtype) for dtype in (None, str))
    np.testing.assert_allclose(*(TableEncoder().fit_transform(table) for table in (typed, text)))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("sentinels", [[], [999_999], [-9999] * 20, [1e290, -1e290]])
def test_out_of_range_value_is_robust_and_scales_with_the_unit(unit, sentinels):
    def encode_missing(values):
        return TableEncoder().fit(np.array(values)[:, None]).transform([[np.nan]]).item()

    values = 20 + sample_normal(200).astype(float)
    encoded = encode_missing(unit * np.append(values, sentinels))
    assert encoded == pytest.approx(unit * (values.max() + 3 * np.ptp(values)))
    assert encode_missing([3 * unit] * 5) == pytest.approx(unit * encode_missing([3] * 5))


def test_out_of_range_value_exceeds_zero_inflated_and_binary_columns():
    values = np.column_stack([np.r_[np.zeros(190), 0.01, np.arange(1, 10)], np.arange(200) % 2])
    assert TableEncoder().fit(values).transform([[np.nan, np.nan]]).tolist() == [[36, 4]]


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_largest_float_is_clipped_so_that_variances_are_finite(convert):
    values = sample_normal(50, 2).astype(float)
    values[[3, 4], 0] = np.finfo(float).max, np.finfo(float).min
    features = TableEncoder().fit_transform(convert(values))
    assert np.isfinite(features.std(axis=0)).all()
    assert (features[:, 0].argmax(), features[:, 0].argmin()) == (3, 4)


def test_sparse_input_equals_dense_within_the_limit():
    values = np.maximum(sample_normal(30, 4), 0)
    np.testing.assert_array_equal(
        TableEncoder().fit_transform(scipy.sparse.csr_array(values)), values
    )
    with pytest.raises(ValueError, match=r"sparse matrix.*limit"):
        TableEncoder().fit(scipy.sparse.coo_array((10**6, 10**4)))


def test_masked_cells_are_missing_values():
    masked = np.ma.masked_equal([[1, 5], [2, -7], [3, 6]], -7)
    expected = TableEncoder().fit_transform([[1, 5], [2, np.nan], [3, 6]])
    np.testing.assert_array_equal(TableEncoder().fit_transform(masked), expected)


def test_array_after_fitting_on_a_frame_warns_and_matches_by_position():
    encoder = TableEncoder().fit(TABLE)
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        np.testing.assert_array_equal(encoder.transform(TABLE.to_numpy()), FEATURES)


def test_feature_names_label_the_output():
    with pytest.raises(NotFittedError):
        TableEncoder().transform(TABLE)
    encoder = TableEncoder().set_output(transform="pandas").fit(TABLE)
    features = encoder.transform(TABLE)
    assert encoder.n_features_in_ == TABLE.shape[1]
    assert (features["size"] == TABLE["size"]).all()
    assert ((features["Gap Size_missing"] > 0) == TABLE["Gap Size"].isna()).all()
    assert ((features["color_red"] > 0) == (TABLE["color"] == "red")).all()
    assert features.columns[-2:].tolist() == ["day_week_cos", "day_week_sin"]


def test_encoder_passes_the_scikit_learn_checks():
    estimator_checks.check_estimator(TableEncoder(), on_skip=None)
    estimator_checks.check_transformer_get_feature_names_out("TableEncoder", TableEncoder())


def test_saved_encoder_keeps_formats_notations_and_options():
    table = pd.DataFrame(
        {
            "date": TABLE["day"].dt.strftime("%y%m%d"),
            "european": TABLE["day"].dt.strftime("%d/%m/%Y"),
            "size": ["1,5", "2,5"] * 100,
        }
    )
    encoder = TableEncoder(spelling={"size": Spelling(",")}).fit(table)
    loaded = schema.deserialize_encoder(
        {"encoder": json.loads(json.dumps(schema._serialize_encoder(encoder)))}, {}
    )
    row = table[:1].assign(european="02/03/2026", size="1.5")
    np.testing.assert_array_equal(loaded.transform(row), encoder.transform(row))
    assert loaded.transform(row)[0, -1] == encoder.columns_["size"].out_of_range_value
