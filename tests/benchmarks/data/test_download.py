import hashlib
import socket
from dataclasses import replace

import pytest

from benchmarks.data import download
from benchmarks.data.catalog import CATALOG, CatalogEntry, compute_git_blob_id
from benchmarks.data.download import DatasetUnavailableError, Downloader

CONTENT = b"a table"
SHA256 = hashlib.sha256(CONTENT).hexdigest()
ENTRY = CatalogEntry("toy", "ADBench", "toy.npz", 1, 1, 0, compute_git_blob_id(CONTENT), SHA256)


def test_fetch_file_caches_download(mirror):
    (mirror.directory / "toy.npz").write_bytes(CONTENT)
    assert Downloader().fetch_file(ENTRY).read_bytes() == CONTENT
    assert Downloader().fetch_file(ENTRY).read_bytes() == CONTENT
    assert mirror.requests == ["/toy.npz"]


def test_fetch_file_replaces_corrupt_cache_entry(mirror):
    (mirror.directory / "toy.npz").write_bytes(CONTENT)
    Downloader().fetch_file(ENTRY).write_bytes(b"a tab")
    assert Downloader().fetch_file(ENTRY).read_bytes() == CONTENT


@pytest.mark.parametrize("wrong_hash", [{"git_blob": "0" * 40}, {"sha256": "0" * 64}])
def test_fetch_file_discards_download_with_wrong_hash(mirror, wrong_hash):
    (mirror.directory / "toy.npz").write_bytes(CONTENT)
    downloader = Downloader()
    with pytest.raises(DatasetUnavailableError, match="wrong hash"):
        downloader.fetch_file(replace(ENTRY, **wrong_hash))
    assert not list(downloader.cache_directory.glob("*"))


def test_downloader_continues_after_http_404(mirror):
    (mirror.directory / "toy.npz").write_bytes(CONTENT)
    downloader = Downloader()
    with pytest.raises(DatasetUnavailableError, match="404"):
        downloader.fetch_file(CATALOG["wine"])
    assert downloader.fetch_file(ENTRY).read_bytes() == CONTENT


def test_downloader_sends_no_request_after_timeout(monkeypatch, capsys):
    monkeypatch.setattr(download, "CONNECT_TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        downloader = Downloader(f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}")
        for name in ["wine", "glass", "pima"]:
            with pytest.raises(DatasetUnavailableError, match="timed out"):
                downloader.fetch_file(CATALOG[name])
    assert capsys.readouterr().err.count("Downloading") == 1


def test_downloader_sends_no_request_without_url(mirror):
    with pytest.raises(DatasetUnavailableError, match="no public copy"):
        Downloader().fetch_file(CATALOG["nslkdd"])
    assert mirror.requests == []
