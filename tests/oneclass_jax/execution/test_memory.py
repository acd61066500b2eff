import math
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from oneclass_jax.execution import devices


@pytest.mark.parametrize(
    ("stats", "expected"),
    [(None, math.inf), ({"bytes_in_use": 5}, math.inf), ({"bytes_limit": 9, "bytes_in_use": 5}, 4)],
)
def test_free_bytes_of_an_accelerator_tolerates_missing_statistics(stats, expected):
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
    mesh = SimpleNamespace(devices=np.array([device]), size=1)
    assert devices.get_free_bytes(mesh) == expected


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_free_bytes_of_a_cpu_respects_the_cgroup_limit(name, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_CGROUP_DIRECTORY", tmp_path)
    mesh, path = devices.get_mesh(max_devices=1), tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("max\n")
    assert devices.get_free_bytes(mesh) > 10**8
    path.write_text(f"{psutil.Process().memory_info().rss + 10**7}\n")
    assert devices.get_free_bytes(mesh) < 10**8
