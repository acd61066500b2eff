"""Saving and loading third-party methods, in unusual environments."""

import asyncio
import tempfile
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.base import clone

from oneclass_jax import Detector, Recipe
from oneclass_jax.persistence.schema import deserialize_recipe
from tests.oneclass_jax.toy import TRAINING, Bottleneck, BottleneckDetector
from tests.support import sample_normal

ROWS = sample_normal(200, 3)


@dataclass(frozen=True)
class ConfigurableBottleneck(Bottleneck):
    steps: int = 3
    widths: tuple = (4, (2, 1))


class ConfigurableDetector(BottleneckDetector):
    def _recipe(self, n_rows, n_columns):
        return Recipe(ConfigurableBottleneck(), TRAINING)


@pytest.fixture(scope="module")
def detector():
    return BottleneckDetector().fit(ROWS)


@pytest.mark.parametrize("options", [None, {"model.steps": 7, "training.steps": 9, "widths": (5,)}])
def test_duplicate_field_names_and_tuples_round_trip(options, tmp_path):
    original = ConfigurableDetector(options).fit(ROWS)
    original.save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model")
    assert type(loaded) is ConfigurableDetector
    assert loaded.get_params() == original.get_params()
    assert loaded.settings() == original.settings() == clone(loaded).settings()
    steps = [loaded.settings()[section]["steps"] for section in ("model", "training")]
    assert steps == ([7, 9] if options else [3, 200])
    np.testing.assert_array_equal(loaded.anomaly_score(ROWS), original.anomaly_score(ROWS))


def test_format_2_applies_a_shared_key_to_each_field_and_rejects_unknown_keys():
    template = Recipe(ConfigurableBottleneck(), TRAINING)
    recipe = deserialize_recipe({"format": 2, "recipe": {"steps": 9, "rank": 2}}, template)
    assert (recipe.model.steps, recipe.training.steps, recipe.model.rank) == (9, 9, 2)
    with pytest.raises(ValueError, match="unknown setting 'depth'"):
        deserialize_recipe({"format": 2, "recipe": {"depth": 9}}, template)


def test_ambiguous_option_error_lists_the_paths():
    with pytest.raises(ValueError, match=r"'steps' is ambiguous.*model\.steps or training\.steps"):
        ConfigurableDetector({"steps": 5}).fit(ROWS)


def test_setting_that_json_cannot_represent_is_not_saved(tmp_path):
    with pytest.raises(TypeError, match="widths="):
        ConfigurableDetector({"widths": range(3)}).fit(ROWS).save(tmp_path / "model")
    assert not any(tmp_path.iterdir())


def test_load_rejects_a_model_of_the_parent_class(detector, tmp_path):
    detector.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"BottleneckDetector\.load"):
        ConfigurableDetector.load(tmp_path / "model")


@pytest.mark.parametrize("name", ["temporary[1]", "temporary*?"])
def test_round_trip_with_glob_characters_in_tmpdir(detector, name, tmp_path, monkeypatch):
    (tmp_path / name).mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path / name))
        detector.save(tmp_path / "model")
        loaded = [Detector.load(tmp_path / "model")]
    loaded.append(Detector.load(tmp_path / "model"))
    for other in loaded:
        np.testing.assert_array_equal(other.anomaly_score(ROWS), detector.anomaly_score(ROWS))


def test_save_refuses_a_read_only_model(detector, tmp_path):
    detector.save(path := tmp_path / "model")
    path.chmod(0o444)
    inode = path.stat().st_ino
    with pytest.raises(PermissionError, match="read-only"):
        detector.save(path)
    assert path.stat().st_ino == inode


def test_save_and_load_preserve_the_event_loop(detector, tmp_path):
    def save_and_load():
        detector.save(tmp_path / "model")
        Detector.load(tmp_path / "model")
        return asyncio.get_event_loop()

    async def save_and_load_in_coroutine():
        return save_and_load()

    with asyncio.Runner() as runner:
        assert save_and_load() is runner.get_loop()
        assert runner.run(save_and_load_in_coroutine()) is runner.get_loop()
