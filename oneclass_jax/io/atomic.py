"""Atomic file writes, overwrite checks, and temporary paths that a later process cleans up."""

import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_TEMPORARY_PREFIX = ".agni-jax-tmp-"


@contextmanager
def open_atomic(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """Yield a binary stream that replaces `path` when the block exits without an error.

    Temporary files that killed processes left in the directory of `path` are removed first.
    """
    path = Path(path).resolve()
    with _create_temporary_path(path.parent, partial(Path.touch, exist_ok=False)) as temporary_path:
        with temporary_path.open("r+b") as stream:
            if path.exists():
                shutil.copymode(path, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(path)


@contextmanager
def open_temporary_directory() -> Iterator[Path]:
    """Yield a private directory in `TMPDIR`, after removing those that killed processes left."""
    parent = Path(tempfile.gettempdir())
    with _create_temporary_path(parent, partial(Path.mkdir, mode=0o700)) as directory:
        yield directory


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, creating missing parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic(path) as stream:
        stream.write(content)


def check_overwritable(
    path: str | os.PathLike, description: str, is_replaceable: Callable[[Path], bool]
) -> None:
    """Check that writing to `path` is possible and destroys no other file.

    Args:
        path: The file to be written.
        description: The expected file type for the error message, such as "a model".
        is_replaceable: Returns whether an existing non-empty file may be replaced.

    Raises:
        FileNotFoundError: If the parent directory does not exist.
        PermissionError: If the parent directory or the existing file is not writable.
        FileExistsError: If `path` exists and is neither empty nor replaceable.
    """
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no directory {path.parent} to write {path.name} in")
    if not os.access(path.resolve().parent, os.W_OK):
        raise PermissionError(f"the directory {path.resolve().parent} is not writable")
    if not path.exists():
        return
    if not path.is_file() or (path.stat().st_size and not is_replaceable(path)):
        raise FileExistsError(
            f"{path} exists and is not {description}; remove it or choose another path"
        )
    # A rename ignores the target's permissions, and `os.access` ignores them for root.
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(f"{path} is read-only; make it writable or choose another path")


@contextmanager
def _create_temporary_path(parent: Path, create: Callable[[Path], None]) -> Iterator[Path]:
    """Yield a new path in `parent` that is locked during the block and removed after it.

    The kernel releases the lock when the process dies, so an unlocked path is abandoned.
    """
    for other in parent.glob(_TEMPORARY_PREFIX + "[0-9a-f]" * 32):
        with suppress(OSError), _lock_path(other, exclusive=True):
            _remove_path(other)
    with ExitStack() as stack:
        while True:
            path = parent / (_TEMPORARY_PREFIX + uuid.uuid4().hex)
            stack.callback(_remove_path, path)
            create(path)
            # Without lock support the write still works, and no other process can clean up.
            with suppress(OSError):
                stack.enter_context(_lock_path(path, exclusive=False))
            if path.exists():  # another process may have removed it before it was locked
                break
        yield path


@contextmanager
def _lock_path(path: Path, *, exclusive: bool) -> Iterator[None]:
    """Lock a file or directory. An exclusive lock raises OSError instead of blocking."""
    if sys.platform == "win32":
        raise OSError("flock is not available on Windows")
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
