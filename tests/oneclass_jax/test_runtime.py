import sys

from oneclass_jax.runtime import get_cache_directory
from tests.support import run_python

COMPILE_SCRIPT = """
import os, pathlib, sys, warnings, jax
from oneclass_jax.runtime import configure

def compile_function():
    configure()
    jax.clear_caches()
    jax.jit(lambda x: x * 3 + 1)(1.0)

jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
warnings.filterwarnings("error", "Error reading persistent compilation cache")
compile_function()
[entry] = pathlib.Path(sys.argv[1]).glob("*-cache")
for size in (100, 2, 0):
    modification_time = entry.stat().st_mtime_ns
    compile_function()
    assert entry.stat().st_mtime_ns == modification_time
    os.truncate(entry, size)
    compile_function()
    assert entry.stat().st_size > 100
"""


def test_configure_replaces_truncated_cache_entries_and_keeps_intact_ones(tmp_path):
    process = run_python(COMPILE_SCRIPT, tmp_path)
    assert process.returncode == 0, process.stderr


def test_cache_directory_without_platformdirs_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "platformdirs", None)
    assert get_cache_directory() == tmp_path / "agni-jax"
