"""Process-wide JAX configuration for commands. Importing the library never applies it."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import jax
from joblib import cpu_count

_APPLICATION_NAME = "agni-jax"
_MAX_CACHE_BYTES = 1 << 30
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def get_cache_directory() -> Path:
    """Return the project's directory in the user's cache directory. It may not exist yet."""
    try:
        import platformdirs
    except ModuleNotFoundError:  # `make gpu` installs nothing on the Linux image that it runs on.
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", _APPLICATION_NAME)
    return platformdirs.user_cache_path(_APPLICATION_NAME)


def configure() -> None:
    """Create one JAX device per CPU core and enable the persistent compilation cache.

    Call it before JAX's first computation. It preserves a device count or cache directory that is
    already set, and `AGNI_NO_CACHE=1` disables the cache.
    """
    has_device_flag = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not has_device_flag:
        jax.config.update("jax_num_cpu_devices", cpu_count())
    if not os.environ.get("AGNI_NO_CACHE") and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory() / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if directory := jax.config.values["jax_compilation_cache_dir"]:
        with suppress(OSError):  # The directory may be absent, remote or read-only.
            _remove_truncated_entries(Path(directory))


def _remove_truncated_entries(directory: Path) -> None:
    """Delete corrupt cache entries, which JAX would warn about on every run and never replace.

    JAX does not write entries atomically, so a killed process or a full disk truncates them.
    """
    if sys.version_info < (3, 14):
        return
    from compression import zstd

    # The marker has the modification time of the newest verified entry, so each is read once.
    marker = directory / ".verified"
    verified_until = marker.stat().st_mtime_ns if marker.exists() else 0
    modification_times = {path: path.stat().st_mtime_ns for path in directory.glob("*-cache")}
    for path, modification_time in modification_times.items():
        if modification_time >= verified_until:
            content = path.read_bytes()
            try:
                zstd.decompress(content)
            except zstd.ZstdError:
                if _ZSTD_MAGIC.startswith(content[:4]):  # Older Pythons write zlib entries.
                    path.unlink()
    marker.touch()
    os.utime(marker, ns=(max(modification_times.values(), default=0),) * 2)
