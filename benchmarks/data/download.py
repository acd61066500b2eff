"""Download of published files into the user's cache directory."""

import multiprocessing
import sys
from functools import partial
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from benchmarks.common import call_interruptibly
from benchmarks.data.catalog import BASE_URLS, CatalogEntry
from oneclass_jax import runtime
from oneclass_jax.io.atomic import write_atomically

CONNECT_TIMEOUT_S = 6.0
READ_TIMEOUT_S = 30.0


class DatasetUnavailableError(Exception):
    """A data set's file cannot be found or downloaded. The message gives the cause."""


class Downloader:
    """A verified download cache that sends no more requests after a connection error.

    Args:
        mirror_url: Base URL to use instead of each data set's origin.
    """

    def __init__(self, mirror_url: str | None = None) -> None:
        self.mirror_url = mirror_url
        self.cache_directory = runtime.get_cache_directory() / "datasets"
        self._connection_error: str | None = None

    def fetch_file(self, entry: CatalogEntry) -> Path:
        """Return the path of `entry`'s cached file, downloading it if it is absent or corrupt.

        Raises:
            DatasetUnavailableError: If the download fails or has the wrong hash.
        """
        path = self.cache_directory / entry.file_name
        if path.is_file() and entry.matches_content(path.read_bytes()):
            return path
        base_url = self.mirror_url or BASE_URLS.get(entry.origin)
        if base_url is None:
            raise DatasetUnavailableError("no public copy to download")
        content = self._read_url(f"{base_url.rstrip('/')}/{entry.file_name}")
        if not entry.matches_content(content):
            raise DatasetUnavailableError("the download has the wrong hash")
        write_atomically(path, content)
        return path

    def _read_url(self, url: str) -> bytes:
        if self._connection_error:
            raise DatasetUnavailableError(self._connection_error)
        print(f"Downloading {url}", file=sys.stderr)
        connect = partial(urlopen, url, timeout=READ_TIMEOUT_S)
        try:
            # A socket timeout covers neither DNS resolution nor the total over several addresses.
            with call_interruptibly(connect, CONNECT_TIMEOUT_S) as response:
                return response.read()
        except (HTTPError, HTTPException) as error:
            raise DatasetUnavailableError(f"download failed: {error}") from error
        except (OSError, multiprocessing.TimeoutError) as error:
            self._connection_error = f"cannot reach the server: {str(error) or 'timed out'}"
            raise DatasetUnavailableError(self._connection_error) from error
