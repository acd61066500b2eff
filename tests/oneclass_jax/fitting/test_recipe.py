from dataclasses import replace

import pytest

from oneclass_jax import AdamW, Training
from oneclass_jax.fitting.recipe import override_settings

TRAINING = Training(AdamW(1e-3), batch_size=64, epochs=5)


def test_override_replaces_only_the_named_nested_fields():
    changed = override_settings(TRAINING, {"weight_decay": 0.5, "batch_size": 8})
    assert changed == replace(TRAINING, optimizer=AdamW(1e-3, 0.5), batch_size=8)
    assert override_settings(TRAINING, {}) == TRAINING


def test_overrides_are_validated_together():
    assert override_settings(TRAINING, {"epochs": None, "steps": 7}).steps == 7
    with pytest.raises(ValueError, match="steps must be"):
        override_settings(TRAINING, {"epochs": None})


@pytest.mark.parametrize("name", ["rate", "optimizer"])
def test_unknown_setting_error_lists_the_known_settings(name):
    with pytest.raises(ValueError, match=f"unknown setting '{name}'.*learning_rate"):
        override_settings(TRAINING, {name: 1})
