"""The memory of this process and its workers: its peak, and its release to the system."""

import ctypes
import sys
import threading
from contextlib import suppress

import psutil

_SAMPLING_INTERVAL_S = 0.5


class MemoryMonitor:
    """Samples the total resident memory of this process and its descendants, until `close`.

    Attributes:
        peak_bytes: The largest sample. Pages that processes share count once for each.
    """

    def __init__(self) -> None:
        self.peak_bytes = _measure_resident_bytes()
        self._is_closed = threading.Event()
        threading.Thread(target=self._sample_until_closed, daemon=True).start()

    def close(self) -> None:
        """Take a last sample, and stop sampling."""
        self._is_closed.set()
        self._update_peak()

    def _sample_until_closed(self) -> None:
        while not self._is_closed.wait(_SAMPLING_INTERVAL_S):
            self._update_peak()

    def _update_peak(self) -> None:
        self.peak_bytes = max(_measure_resident_bytes(), self.peak_bytes)


def release_free_memory() -> None:
    """Return freed heap pages to the system. glibc keeps those of each compiler thread's arena."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def _measure_resident_bytes() -> int:
    parent, total_bytes = psutil.Process(), 0
    for process in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_info().rss
    return total_bytes
