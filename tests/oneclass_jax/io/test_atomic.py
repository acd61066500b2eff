import subprocess
import sys

import pytest

from oneclass_jax.io import atomic
from oneclass_jax.io.atomic import check_overwritable, open_atomic, open_temporary_directory


def test_open_atomic_keeps_old_file_and_removes_temporary_file_on_failure(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), open_atomic(path) as stream:
        stream.write(b"new")
        raise OSError("full")
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("file", "old")]


def test_open_atomic_preserves_symlink_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with open_atomic(link) as stream:
        stream.write(b"new")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


def test_check_overwritable_names_missing_directory(tmp_path):
    with pytest.raises(FileNotFoundError, match="no directory"):
        check_overwritable(tmp_path / "absent/file", "a file", bool)


def test_check_overwritable_rejects_read_only_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    check_overwritable(path, "a file", bool)
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        check_overwritable(path, "a file", bool)


# Loads the module by path, since importing the package imports JAX.
BLOCKED_WRITER = """
import runpy, sys
atomic = runpy.run_path(sys.argv[1])
with atomic["open_atomic"](sys.argv[2]), atomic["open_temporary_directory"]() as directory:
    (directory / "arrays").write_text("private")
    print("ready", flush=True)
    sys.stdin.read()
"""


def test_temporary_paths_are_removed_only_after_their_process_is_killed(tmp_path, monkeypatch):
    directories = output_directory, temporary_directory = tmp_path / "out", tmp_path / "tmp"
    for directory in directories:
        directory.mkdir()
        (directory / ".agni-jax-tmp-notes").touch()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    monkeypatch.setattr("tempfile.tempdir", None)

    def count_entries_after_write():
        with open_atomic(output_directory / "other"), open_temporary_directory():
            pass
        return [len(list(directory.glob(".agni*"))) for directory in directories]

    command = [sys.executable, "-c", BLOCKED_WRITER, atomic.__file__, output_directory / "scores"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == b"ready\n"
        assert count_entries_after_write() == [2, 2]
        writer.kill()
        writer.wait()
    assert count_entries_after_write() == [1, 1]
