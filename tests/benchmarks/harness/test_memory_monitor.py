import subprocess
import sys

from benchmarks.harness.memory import MemoryMonitor, release_free_memory

CHILD_BYTES = 200_000_000
CHILD_SCRIPT = f"data = b'x' * {CHILD_BYTES}; print(flush=True); input()"


def test_peak_includes_child_processes():
    release_free_memory()
    monitor = MemoryMonitor()
    initial_bytes = monitor.peak_bytes
    command = [sys.executable, "-c", CHILD_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        monitor.close()
        child.communicate(b"\n")
    assert 0.9 * CHILD_BYTES < monitor.peak_bytes - initial_bytes < 1.5 * CHILD_BYTES
