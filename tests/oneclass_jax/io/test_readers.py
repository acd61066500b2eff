import csv
import datetime
import gzip
import io
import logging
import os

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oneclass_jax import TableEncoder
from oneclass_jax.io import delimited, readers
from oneclass_jax.io.readers import TableReader
from oneclass_jax.table.reading import MAX_COLUMNS
from oneclass_jax.table.text import MAX_CELL_LENGTH

CLEAN = "code,city,price\n007,Köln,1.50\n008,Oslo,\n009,Lima,3\n010,Rome,4\n"
CELLS = {
    "code": ["007", "008", "009", "010"],
    "city": ["Köln", "Oslo", "Lima", "Rome"],
    "price": ["1.50", "", "3", "4"],
}


@pytest.fixture
def read_table(tmp_path):
    def read_table(content, name="table.csv", **options):
        (path := tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        with TableReader(str(path), **options).open() as file:
            return file.read_all().to_pydict()

    return read_table


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in ";\t|"),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,\n", ",\n")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        CLEAN.encode("cp1252"),
        *(top + CLEAN for top in ("Prices, by city\n\n", "Prices,,\nExported,2027-01-05,\n\n")),
        CLEAN.replace("price\n", "price\n----,----,-\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("Oslo", '"Oslo"').rstrip(),
        *(
            CLEAN + end
            for end in ("Total,,₹8.5E+0\n", "Total,,8\nNo filters,,\n", "\nSource: us\n")
        ),
    ],
)
def test_text_variants_give_same_cells(read_table, content):
    assert read_table(content) == CELLS


def test_reader_accepts_gzip_and_standard_input(read_table, monkeypatch):
    assert read_table(gzip.compress(CLEAN.encode()), "table.csv.gz") == CELLS
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "wb") as pipe:
        pipe.write(CLEAN.encode())
    monkeypatch.setattr("sys.stdin", os.fdopen(read_descriptor))
    with TableReader("-").open() as file:
        assert [file.read_all().to_pydict() for _ in range(2)] == [CELLS, CELLS]


def test_corrupt_gzip_error_names_file(read_table):
    with pytest.raises(ValueError, match=r"table\.csv\.gz: "):
        read_table(gzip.compress(CLEAN.encode())[:10] + b"\xff" * 20, "table.csv.gz")


@pytest.mark.parametrize("seed", range(12))
def test_random_text_matches_csv_module_for_any_chunk_size(read_table, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    special_cells = ["", " ", "a,b", 'say "hi"', "two\nlines", "é", "\r"][: 2 + seed % 6]
    rows = [
        [
            str(rng.choice(special_cells)) if rng.random() < 0.03 else f"{n}.5"
            for n in range(i, i + 3)
        ]
        for i in range(400)
    ]
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if seed % 2 else csv.QUOTE_MINIMAL
    writer = csv.writer(text, quoting=quoting, lineterminator=["\r\n", "\n"][seed % 4 == 1])
    writer.writerows([[*"abc"], *rows[:200], ["", "", ""], *rows[200:], ["Total", 1, 2], []])
    expected = dict(zip("abc", map(list, zip(*rows, strict=True)), strict=True))
    for chunk_bytes in (1, int(rng.integers(600, 1200)), 1 << 20):
        monkeypatch.setattr(readers, "_CHUNK_BYTES", chunk_bytes)
        assert read_table(text.getvalue()) == expected


@pytest.mark.parametrize(
    ("line", "message"), [("1,2", "row 302 has 2 cells"), ('1,"2"x,3', "line 302 has a stray")]
)
@pytest.mark.parametrize("chunk_bytes", [200, 1 << 20])
def test_late_malformed_line_is_reported_by_number(
    read_table, monkeypatch, line, message, chunk_bytes
):
    monkeypatch.setattr(readers, "_CHUNK_BYTES", chunk_bytes)
    with pytest.raises(ValueError, match=message):
        read_table("a,b,c\n" + '1,2,3\n1,"x\r\ny",3\n' * 100 + f"{line}\n" + "1,2,3\n" * 50)


@pytest.mark.parametrize(
    ("encoding", "cities"),
    {
        "cp1252": ["Besançon", "Málaga", "Gießen"],
        "cp1250": ["Łódź", "Gdańsk", "Wrocław"],
        "cp1251": ["Москва", "Казань", "Пермь"],
        "cp932": ["東京", "名古屋", "さいたま"],
        "cp949": ["인천", "대전", "광주"],
        "utf-8": ["é"],
    }.items(),
)
@pytest.mark.parametrize("n_ascii_rows", [0, 3000])
def test_encoding_is_detected_and_logged(
    read_table, monkeypatch, caplog, encoding, cities, n_ascii_rows
):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(delimited, "_SAMPLE_BLOCK_BYTES", 1000)
    cities = ["Lima"] * n_ascii_rows + cities
    content = "city,price\r\n" + "".join(f"{city},1.5\r\n" for city in cities)
    assert read_table(content.encode(encoding))["city"] == cities
    assert caplog.messages == [f"Detected the encoding {encoding}"] * (encoding != "utf-8")


@pytest.mark.parametrize("name", ["temp °C", "Price (£)", "µg/m³", "price €", "area m²"])
def test_single_symbol_in_header_is_read_as_cp1252(read_table, name):
    assert list(read_table(f"site,{name}\r\nLima,1.5\r\n".encode("cp1252"))) == ["site", name]


def test_first_row_of_recurring_text_is_rejected_as_header(read_table):
    with pytest.raises(ValueError, match="row 1 looks like data"):
        read_table("oak,tall,dry\noak,short,wet\nelm,tall,dry\n")


def test_cells_past_last_column_must_be_empty(read_table):
    content = "a,b\n" + "1,2,\n" * 200
    assert read_table(content) == {"a": ["1"] * 200, "b": ["2"] * 200}
    with pytest.raises(ValueError, match="row 202 has 3 cells"):
        read_table(content + "1,2,3\n")


def test_explicit_encoding_overrides_detection(read_table):
    assert read_table(CLEAN.encode("mac-roman"), encoding="mac-roman") == CELLS
    with pytest.raises(ValueError, match=r"not valid utf-8\. Pass encoding="):
        read_table(CLEAN.encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize(
    "header", ["lab,,,reading", "lab,kit,,reading", "lab,kit,operator,reading\n", "lab,kit,,"]
)
def test_first_row_with_malformed_number_remains_data(read_table, header):
    rows = "".join(f"east,k2,Bo,{reading}\n" for reading in ("retest", 4.5, 4.1, 3.9))
    assert [*read_table(f"{header}\n{rows}").values()][-1] == ["retest", "4.5", "4.1", "3.9"]


def test_row_that_may_be_header_or_data_is_rejected(read_table):
    with pytest.raises(ValueError, match=r"header_row=3 .* data_row=3 to keep it"):
        read_table("lab,reading\n\neast,retest\nwest,4.5\nsouth,4.1\n")


def test_group_header_is_skipped(read_table):
    assert read_table("Item,,Cost\n" + CLEAN) == CELLS


def test_skipped_rows_are_logged_once(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (path := tmp_path / "table.csv").write_text(
        "Prices\n" + CLEAN.replace("3\n", "3\n,,\n") + "Total,,8\n\n", "utf-8"
    )
    with TableReader(str(path)).open() as file:
        assert file.read_all() == file.read_all()
    assert caplog.messages == [
        "Row 2 is the header; skipped row 1",
        "Skipped totals or notes below the table: row 8",
        "Skipped 1 empty row within the table",
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    {
        'n\n5\n""\n7\n""\n': ["5", "", "7", ""],
        "n\n5\n\n\n7\n\n\n": ["5", "", "", "7"],
        "n\n\n5\n\n7\n\n": ["5", "7"],
        "n\n" + "5\n" * 99 + "\n" + "7\n" * 99: ["5"] * 99 + [""] + ["7"] * 99,
    }.items(),
    ids=["quoted", "unquoted", "double-spaced", "long"],
)
def test_single_column_keeps_missing_values(read_table, content, expected):
    assert read_table(content) == {"n": expected}


def test_repeated_names_get_same_suffixes_as_in_pandas(read_table):
    content = "fee,unit,fee,fee\n1,2,3,4\n"
    expected = pd.read_csv(io.StringIO(content), dtype=str).to_dict("list")
    assert read_table(content) == expected
    parquet = io.BytesIO()
    pq.write_table(pa.table([["1"], ["2"], ["3"], ["4"]], ["fee", "unit", "fee", "fee"]), parquet)
    assert read_table(parquet.getvalue(), "table.parquet") == expected


def test_parquet_with_128_bit_integers_is_read(read_table):
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"n": [3], "big": polars.Series([2**100], dtype=polars.Int128)})
    frame.write_parquet(content := io.BytesIO())
    expected = {"n": [3], "big": [(2**100).to_bytes(16, "little")]}
    assert read_table(content.getvalue(), "table.parquet") == expected


def build_workbook(rows, extra_cells=(), first_sheet_rows=(), first_sheet_state="visible"):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for address, value in dict(extra_cells).items():
        book.active[address] = value
    if first_sheet_rows:
        first_sheet = book.create_sheet("Lookup", 0)
        first_sheet.sheet_state, book.active = first_sheet_state, 1
        for row in first_sheet_rows:
            first_sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize("extra_cells", [{}, {"E9": "note"}, {"XFD900000": "stray"}])
def test_sheet_cells_keep_types_and_errors(read_table, extra_cells):
    columns = {
        "size": [2.125, "3,5", "#NUM!", None, 4],
        "day": [datetime.date(2027, 1, day) for day in range(1, 5)] + ["unknown"],
        "paid": [True, False, None, True, True],
    }
    content = build_workbook([[*columns], *zip(*columns.values(), strict=True)], extra_cells)
    assert read_table(content, "table.xlsx") == columns


def test_sheet_value_beside_data_row_is_kept(read_table):
    content = build_workbook([["a", "b"], *[[1, 2]] * 80], {"D81": "check"})
    assert read_table(content, "table.xlsx")["unnamed 4"] == [None] * 79 + ["check"]


@pytest.mark.parametrize(("state", "cell"), [("hidden", 2), ("visible", "See the next sheet")])
def test_hidden_or_cover_sheet_is_read_only_by_name(read_table, state, cell):
    content = build_workbook(
        [["n"], [1]], first_sheet_rows=[["code"], [cell]], first_sheet_state=state
    )
    assert read_table(content, "table.xlsx") == {"n": [1]}
    assert read_table(content, "table.xlsx", sheet="Lookup") == {"code": [cell]}


def test_data_row_is_not_detected_as_header_or_footer(read_table):
    assert read_table("name,,city\nAda,x,Oslo\nBo,y,Rome\nCy,,\n")["name"] == ["Ada", "Bo", "Cy"]
    assert read_table("name,,size\nAda,x,L\nBo,y,M\nCy,z,42\nDi,z,S\n")["size"] == [
        "L",
        "M",
        "42",
        "S",
    ]
    with pytest.raises(ValueError, match="header_row=0"):
        read_table("5.1,?,1.4\n4.9,3.0,1.3\n4.7,3.2,1.3\n")


@pytest.mark.filterwarnings("ignore::oneclass_jax.table.ColumnsLeftOut")
@pytest.mark.parametrize(("header_row", "first_type"), [(1, "ignore"), (0, "number")])
def test_first_column_is_saved_index_only_with_header(read_table, header_row, first_type):
    lines = [",price"] * header_row + [f"{7 * row % 101},{row % 3}" for row in range(30)]
    table = pd.DataFrame(read_table("\n".join(lines), header_row=header_row))
    assert [*TableEncoder().fit(table).types_.values()] == [first_type, "number"]


def test_repeated_total_label_is_data(read_table):
    assert read_table("who,n\nMen,1\nTotal,2\nMen,3\nTotal,4\n")["n"] == ["1", "2", "3", "4"]


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN.replace("price\n", "price\nID,name,EUR\n"), "data_row=3", {"data_row": 3}),
        (CLEAN.replace("price\n", "price\nno,-,EUR\n"), "data_row=3", {"data_row": 3}),
    ],
)
def test_ambiguity_error_suggests_parameter(read_table, content, message, options):
    with pytest.raises(ValueError, match=message):
        read_table(content)
    assert read_table(content, **options) == CELLS


def test_numeric_first_row_is_rejected_as_header(read_table):
    with pytest.raises(ValueError, match="header_row=0"):
        read_table("1.5,7\n2.5,3\n")
    assert read_table("1.5,7\n2.5,3\n", header_row=0) == {
        "column 1": ["1.5", "2.5"],
        "column 2": ["7", "3"],
    }


@pytest.mark.parametrize(
    ("message", "content"),
    {
        "the file is empty": "",
        "no rows of data": "a,b\n",
        "row 6 has 2 cells": CLEAN + "011,Bern\n",
        "line 6 has a stray quotation mark": CLEAN + '011,"Bern,5\n012,Riga,6\n',
        f"limit of {MAX_CELL_LENGTH:,}": CLEAN + "011,Bern," + "9" * (MAX_CELL_LENGTH + 1),
        f"limit is {MAX_COLUMNS:,}": ("a," * MAX_COLUMNS + "a\n") * 2,
        r"name Excel files \.xlsx": "PK\3\4",
    }.items(),
    ids=lambda text: text[:20],
)
def test_malformed_file_error_names_cause(read_table, message, content):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read_table(content)


def test_excel_and_parquet_preserve_types(read_table):
    cells = {
        "code": ["007", "008"],
        "n": [3, 4],
        "day": [datetime.date(2027, 1, n) for n in (5, 6)],
    }
    book = io.BytesIO()
    pd.DataFrame(cells).to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert read_table(book.getvalue(), "table.xlsx") == cells
    assert read_table(pd.DataFrame(cells).to_parquet(), "table.parquet") == cells
    with pytest.raises(ValueError, match="no sheet 'Other', only Data"):
        read_table(book.getvalue(), "table.xlsx", sheet="Other")
