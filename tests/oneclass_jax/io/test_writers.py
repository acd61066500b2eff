import csv
import datetime
import decimal
import errno
import gc
import os
import shutil
import uuid

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oneclass_jax.io.overwriting import verify_checksum
from oneclass_jax.io.readers import TableReader
from oneclass_jax.io.results import SCORE_COLUMNS, append_results
from oneclass_jax.io.writers import check_score_path, write_scores

RESULTS = [[0.1, 9.0], [0.5, 0.01], [False, True], ["", "@size = 70"]]
SCORES = append_results(pa.table({"@size": ["-1", "=A1"]}), SCORE_COLUMNS, RESULTS)


def read_rows(path, separator=","):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream, delimiter=separator))


def read_table(path):
    with TableReader(str(path)).open() as file:
        return file.read_all()


@pytest.mark.parametrize(("suffix", "separator"), [(".csv", ","), (".tsv", "\t")])
def test_verbatim_output_round_trips_random_text(tmp_path, suffix, separator):
    letters = np.random.default_rng(0).choice(list('0a ,;"\t\r\né=-'), (200, 3, 4))
    rows = [["".join(cell[: n % 5]) for cell in row] for n, row in enumerate(letters)]
    table = pa.table(list(zip(*rows, strict=True)), ["a", 'b,"', "c"])
    path = tmp_path / f"scores{suffix}"
    write_scores(path, iter([table[:50], table[50:]]), escape_formulas=False)
    assert read_rows(path, separator) == [table.column_names, *rows]


@pytest.mark.parametrize(
    ("cell", "is_formula"),
    [
        *(
            (cell, True)
            for cell in ("=3*3", "+A1", "-2-3", "-1/2", "-E1", "@SUM(A1)", " =1", "\t=1,2")
        ),
        *((cell, False) for cell in ("-5", "+1,5", "-1 234.5", "-$3", "-2%", "-1e-9", "-inf")),
        *((cell, False) for cell in ("-", "--", "- €", "#N/A", "a=b", "2027-01-05", "'quoted")),
    ],
)
def test_only_formulas_are_escaped(tmp_path, cell, is_formula):
    write_scores(path := tmp_path / "scores.csv", iter([pa.table({cell: [cell], "n": [-1.5]})]))
    expected = "'" * is_formula + cell
    assert read_rows(path) == [[expected, "n"], [expected, "-1.5"]]


def test_reader_removes_escapes_from_score_file(tmp_path):
    write_scores(path := tmp_path / "scores.csv", iter([SCORES]))
    assert read_rows(path)[2] == ["'=A1", "9", "0.01", "true", "'@size = 70"]
    assert read_table(path)["@size"].to_pylist() == ["-1", "=A1"]


MOMENT = datetime.datetime(2027, 1, 5, 8)
TYPED_CELLS = [
    (pa.array([0.1], pa.float32()), "0.1", 0.1),
    (pa.array([np.float16(0.5)]), "0.5", 0.5),
    (pa.array([np.inf]), "inf", "inf"),
    (pa.array([np.nan]), "nan", None),
    (pa.array([2**64 - 1], pa.uint64()), str(2**64 - 1), str(2**64 - 1)),
    (pa.array([decimal.Decimal("1.50")]), "1.50", 1.5),
    (pa.array([decimal.Decimal(10**30 + 1)]), str(10**30 + 1), str(10**30 + 1)),
    (pa.array([MOMENT]), "2027-01-05 08:00:00", MOMENT),
    (pa.array([MOMENT], pa.timestamp("ms", "UTC")), "2027-01-05 08:00:00+00:00", MOMENT),
    (pa.array([datetime.date(1899, 12, 1)]), "1899-12-01", "1899-12-01"),
    (pa.array([datetime.datetime(1900, 2, 28, 6)]), *["1900-02-28 06:00:00"] * 2),
    (pa.array([3_000_000], pa.date32()), "10183-09-21", "10183-09-21"),
    (pa.array([1], pa.time64("ns")), "00:00:00.000000001", datetime.time()),
    (pa.array([datetime.timedelta(hours=2)]), "2:00:00", datetime.timedelta(hours=2)),
    (pa.array(["x"]).dictionary_encode(), "x", "x"),
    (pa.array(["x"], pa.string_view()), "x", "x"),
    (pa.array(["<r><t>x</t></r>"]), "<r><t>x</t></r>", "<r><t>x</t></r>"),
    (pa.array([b"\xfe\x01"]), "0xfe01", "0xfe01"),
    (pa.array([b"x"], pa.binary_view()), "x", "x"),
    (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), *[str(uuid.UUID(int=1))] * 2),
    (pa.array(["{}"], pa.json_()), "{}", "{}"),
    (pa.array([[1]]), "[1]", "[1]"),
    (pa.array([{"a": 1}]), "{'a': 1}", "{'a': 1}"),
    (pa.array([[3_000_000]], pa.list_(pa.date32())), "[10183-09-21]", "[10183-09-21]"),
    (pa.nulls(1), "", None),
]


@pytest.mark.parametrize(
    ("array", "text", "excel_value"), TYPED_CELLS, ids=[str(case[0].type) for case in TYPED_CELLS]
)
def test_parquet_types_are_written_to_every_format(tmp_path, array, text, excel_value):
    column = pa.concat_arrays([array, pa.nulls(1, array.type)])
    pq.write_table(pa.table({"cell": column, "n": [1, 2]}), tmp_path / "input.parquet")
    table = read_table(tmp_path / "input.parquet")
    for suffix in ("csv", "xlsx", "parquet"):
        write_scores(tmp_path / f"scores.{suffix}", iter([table]))
    assert read_rows(tmp_path / "scores.csv")[1:] == [[text, "1"], ["", "2"]]
    sheet = openpyxl.load_workbook(tmp_path / "scores.xlsx").active
    assert list(sheet.values)[1:] == [(excel_value, 1), (None, 2)]
    assert repr(pq.read_table(tmp_path / "scores.parquet")) == repr(table)


def test_mixed_spreadsheet_column_is_written_to_every_format(tmp_path):
    cells = [1.125, "#REF!", None, "1,5"]
    pd.DataFrame({"cell": cells, "n": range(4)}).to_excel(tmp_path / "input.xlsx", index=False)
    table = read_table(tmp_path / "input.xlsx")
    texts = ["1.125", "#REF!", "", "1,5"]
    for suffix, expected in {"xlsx": cells, "csv": texts, "parquet": texts}.items():
        write_scores(path := tmp_path / f"scores.{suffix}", iter([table[:1], table[1:]]))
        assert read_table(path)["cell"].to_pylist() == expected


def test_excel_output_separates_text_and_numbers(tmp_path):
    table = pa.table({"=name": ["=1+1", "007"], "price": ["1.50", "=A1"]})
    write_scores(tmp_path / "scores.xlsx", iter([table]), number_columns={1})
    sheet = openpyxl.load_workbook(tmp_path / "scores.xlsx").active
    assert list(sheet.values) == [("=name", "price"), ("=1+1", 1.5), ("007", "=A1")]
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}


def test_excel_output_formats_dates_and_times(tmp_path):
    table = pa.table({"day": [datetime.date(2027, 1, 5)], "time": [datetime.time(14, 30)]})
    write_scores(tmp_path / "scores.xlsx", iter([table]))
    sheet = openpyxl.load_workbook(tmp_path / "scores.xlsx").active
    assert [cell.number_format for cell in sheet[2]] == ["yyyy-mm-dd", "hh:mm:ss"]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize("n_rows", [100, 5000])
def test_failed_write_raises_os_error_and_leaves_no_file(tmp_path, monkeypatch, suffix, n_rows):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    table = pa.table({"x": np.random.default_rng(0).random(n_rows)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            write_scores(tmp_path / f"scores.{suffix}", iter([table]))
        gc.collect()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def add_sheet(path):
    book = openpyxl.load_workbook(path)
    book.create_sheet("Notes")["A1"] = "checked"
    book.save(path)


def add_workbook_cell(path):
    book = openpyxl.load_workbook(path)
    book.active["A9"] = "checked"
    book.save(path)


def add_first_text_column(path):
    path.write_text("".join(f"note,{line}\n" for line in path.read_text().splitlines()))


def add_text_row(path):
    path.write_text(path.read_text() + "checked,,,,\n")


def add_parquet_column(path):
    pq.write_table(pq.read_table(path).add_column(0, "note", [["a", "b"]]), path)


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize(
    ("suffix", "modify_file"),
    [
        ("xlsx", add_sheet),
        ("xlsx", add_workbook_cell),
        ("csv", add_first_text_column),
        ("csv", add_text_row),
        ("parquet", add_parquet_column),
    ],
)
def test_score_file_is_replaced_only_if_unmodified(tmp_path, suffix, modify_file, has_checksum):
    write_scores(path := tmp_path / f"scores.{suffix}", iter([SCORES]))
    if not has_checksum:
        path = shutil.copyfile(path, tmp_path / f"copy.{suffix}")
    check_score_path(path, ["@size"])
    modify_file(path)
    content = path.read_bytes()
    with pytest.raises(FileExistsError, match="has been modified"):
        write_scores(path, iter([SCORES]))
    assert path.read_bytes() == content


def test_checksum_allows_other_columns_and_detects_edited_cell(tmp_path):
    write_scores(path := tmp_path / "scores.csv", iter([SCORES]))
    if verify_checksum(path) is None:
        pytest.skip("needs extended attributes")
    check_score_path(path, ["other"])
    path.write_text(path.read_text().replace("-1", "-2"))
    with pytest.raises(FileExistsError):
        check_score_path(path, ["@size"])


def test_append_results_renames_conflicting_input_column():
    table = append_results(pa.table({"rank": ["captain"]}), ["rank"], [[1]])
    assert table.to_pydict() == {"rank (input)": ["captain"], "rank": [1]}
