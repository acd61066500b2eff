import pytest

from disent_jax import DisentConfig


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("width", 0),
        ("heads", 0),
        ("heads", 1.5),
        ("n_patches", 1),
        ("patch_ratio", 1),
        ("patch_ratio", -0.1),
        ("disentangling_weight", -1),
        ("disentangling_weight", float("inf")),
        ("shuffle_seed", -1),
        ("row_norm", "l2"),
        ("patches", "false"),
    ],
)
def test_invalid_setting_raises_with_name_and_value(name, value):
    with pytest.raises(ValueError, match=rf"{name}.*{value}"):
        DisentConfig(**{name: value})


def test_complement_requires_one_head():
    with pytest.raises(ValueError, match="complement=True requires heads=1"):
        DisentConfig(complement=True)
