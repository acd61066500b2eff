"""Saving and loading: equal results, atomic writes and older formats."""

import json
import signal
import tempfile
import zipfile

import numpy as np
import pandas as pd
import pytest

from agni_jax import AGNI
from disent_jax import DisentAD
from oneclass_jax import Detector
from oneclass_jax.fitting.recipe import flatten_settings
from oneclass_jax.persistence.archive import FORMAT
from tests.demo_data import METHODS, NEW, get_fitted_detector
from tests.support import REPOSITORY, run_python, sample_normal

MODELS = REPOSITORY / "tests/models"
SAVED_FORMATS = sorted(path.stem.removeprefix("format-") for path in MODELS.glob("*.csv"))

THREE_DEVICE_SCRIPT = """
import sys, jax, numpy, pandas
jax.config.update("jax_num_cpu_devices", 3)
import agni_jax
from oneclass_jax import Detector
rows = pandas.read_pickle(sys.argv[1])
for path in sys.argv[2:]:
    numpy.save(path + ".npy", Detector.load(path).explain(rows))
"""

FAILING_SAVE_SCRIPT = """
import os, resource, signal, sys, zipfile
from disent_jax import DisentAD
detector, write = DisentAD.load(sys.argv[1]), zipfile.ZipFile.write
def write_and_fail(archive, *arguments):
    write(archive, *arguments)
    if sys.argv[3] == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
zipfile.ZipFile.write = write_and_fail
detector.save(sys.argv[2])
"""


@pytest.mark.parametrize("name", METHODS)
def test_loaded_model_gives_equal_results(name, tmp_path):
    detector = get_fitted_detector(name)
    detector.save(tmp_path / "model")
    loaded = METHODS[name].load(tmp_path / "model")
    assert tempfile.gettempdir().encode() not in (tmp_path / "model").read_bytes()
    assert loaded.get_params() == detector.get_params()
    for method in ("anomaly_score", "p_value", "predict", "attention"):
        np.testing.assert_array_equal(*(getattr(d, method)(NEW) for d in (loaded, detector)))
    pd.testing.assert_frame_equal(loaded.reconstruct(NEW), detector.reconstruct(NEW))


def test_model_loads_in_a_new_process_with_another_device_count(tmp_path):
    NEW.to_pickle(tmp_path / "rows")
    for name in METHODS:
        get_fitted_detector(name).save(tmp_path / name)
    process = run_python(THREE_DEVICE_SCRIPT, *(tmp_path / name for name in ("rows", *METHODS)))
    assert process.returncode == 0, process.stderr
    for name in METHODS:
        contributions = np.load(tmp_path / f"{name}.npy")
        np.testing.assert_allclose(contributions, get_fitted_detector(name).explain(NEW), atol=1e-4)


@pytest.mark.parametrize(
    "detector",
    [AGNI.paper(layers=1, steps=2, n_neighbors=2), DisentAD.paper(width=8, steps=2, patches=True)],
)
def test_paper_recipes_round_trip(detector, tmp_path, unoptimized_compilation):
    rows = sample_normal(20, 4)
    detector.fit(rows).save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.anomaly_score(rows), detector.anomaly_score(rows))


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("version", SAVED_FORMATS)
def test_every_format_loads_and_can_be_saved_again(name, version, tmp_path):
    rows = pd.read_csv(MODELS / f"format-{version}.csv")
    METHODS[name].load(MODELS / f"format-{version}.{name}").save(tmp_path / "model")
    detector = METHODS[name].load(tmp_path / "model")
    np.testing.assert_allclose(detector.anomaly_score(rows), rows[name], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("method", "saved_keys"),
    [
        (
            AGNI,
            "mask_ratio n_neighbors masking retrieval fusion width heads layers feedforward hidden "
            "latent norm activation dropout class_token neighbor_latents neighbor_gradients "
            "own_neighbor",
        ),
        (
            DisentAD,
            "width heads complement disentangling_weight row_norm patches n_patches patch_ratio "
            "shuffle_seed",
        ),
    ],
)
def test_paper_recipes_accept_the_keys_of_released_models(method, saved_keys):
    assert flatten_settings(method.paper()._recipe(1, 1)).keys() >= set(saved_keys.split())


@pytest.mark.parametrize("failure", ["kill", "full disk"])
def test_save_is_atomic_on_failure(failure, tmp_path, monkeypatch):
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    path, previous = tmp_path / "model", (MODELS / "format-1.agni").read_bytes()
    path.write_bytes(previous)
    process = run_python(FAILING_SAVE_SCRIPT, MODELS / "format-1.disent", path, failure)
    assert process.returncode == -signal.SIGKILL or "File too large" in process.stderr
    assert path.read_bytes() == previous
    assert any(temporary_directory.rglob("model.json")) == (failure == "kill")

    Detector.load(path).save(path)
    assert sorted(tmp_path.iterdir()) == [path, temporary_directory]
    assert not any(temporary_directory.rglob("model.json"))


def test_save_overwrites_only_models(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("user content")
    for path in (notes, tmp_path):
        with pytest.raises(FileExistsError, match="not a model"):
            get_fitted_detector("disent").save(path)
    assert notes.read_text() == "user content"
    for name in METHODS:
        get_fitted_detector(name).save(tmp_path / "model")
    assert isinstance(Detector.load(tmp_path / "model"), DisentAD)


def test_unreadable_model_error_names_the_cause(tmp_path):
    path, model = tmp_path / "model", (MODELS / "format-1.agni").read_bytes()
    middle = len(model) // 2
    for content in (b"", b"a,b\n1,2\n", model[:middle], model[:middle] + model[: middle - 1 : -1]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            AGNI.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", json.dumps({"library": "agni-jax", "format": FORMAT + 1}))
    with pytest.raises(ValueError, match=f"format {FORMAT + 1}.*upgrade"):
        AGNI.load(path)
    with pytest.raises(ValueError, match=r"DisentAD\.load"):
        AGNI.load(MODELS / "format-1.disent")
