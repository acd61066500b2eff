import csv
from dataclasses import astuple

from benchmarks.adbench.paper_settings import DISENT_SETTINGS
from benchmarks.data.catalog import CATALOG, SUITES, compute_git_blob_id
from benchmarks.data.loading import collect_datasets


def test_suites_contain_distinct_catalog_entries():
    sizes = {name: len(set(members) & set(CATALOG)) for name, members in SUITES.items()}
    assert sizes == {"adbench": 47, "tuning": 14, "held-out": 29, "disent-suite": 20, "builtin": 0}
    assert not set(SUITES["tuning"]) & set(SUITES["held-out"])
    assert SUITES["disent-suite"] == list(DISENT_SETTINGS)


def test_git_blob_id_matches_git_hash_object():
    # echo 'test content' | git hash-object --stdin
    assert compute_git_blob_id(b"test content\n") == "d670460b4b4aece5915caf5c68d12f560a9fe3e4"


def test_catalog_matches_adbench_manifest(shared):
    for row in csv.DictReader((shared / "data/adbench/manifest.csv").read_text().splitlines()):
        name, _, *fields = map(str, astuple(CATALOG[row["name"]]))
        assert [name, *fields] == list(row.values())


def test_published_files_match_catalog_hashes_and_shapes(shared):
    datasets, _ = collect_datasets(["disent-suite", "tuning"], [shared / "data"], None)
    assert {"wbc-odds", "nslkdd", "glass"} <= {dataset.name for dataset in datasets}
    for dataset in datasets:
        entry, table = CATALOG[dataset.name], dataset.load_table()
        assert dataset.source == f"{entry.origin} {entry.file_name}"
        assert table.rows.shape == (entry.n_rows, entry.n_columns)
        assert table.is_anomaly.sum() == entry.n_anomalies


def test_disent_settings_match_paper_table(shared):
    text = (shared / "papers/disent-ad.txt").read_text(encoding="utf-8")
    rows = [line.split(" | ") for line in text.splitlines() if " | 1e-4 | " in line]
    renamed = {"nsl-kdd": "nslkdd", "satimage": "satimage-2"}
    published = {
        renamed.get(row[0].lower(), row[0].lower()): (int(row[3].replace(",", "")), "✓" in row[5])
        for row in rows
    }
    assert published == {
        name.removesuffix("-odds"): (settings["batch_size"], settings["patches"])
        for name, settings in DISENT_SETTINGS.items()
    }
