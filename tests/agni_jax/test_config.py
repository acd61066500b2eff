import pytest

from agni_jax import AGNIConfig


def test_masked_count_is_floor_clipped_to_keep_one_masked_and_one_visible():
    for percent in range(1, 100):
        config = AGNIConfig(mask_ratio=percent / 100)
        assert config.get_masked_count(1) == 0
        for n_tokens in range(2, 200):
            expected = min(max(percent * n_tokens // 100, 1), n_tokens - 1)
            assert config.get_masked_count(n_tokens) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("mask_ratio", 0),
        ("mask_ratio", 1),
        ("mask_ratio", float("nan")),
        ("mask_ratio", "half"),
        ("n_neighbors", 0),
        ("n_neighbors", 2.5),
        ("layers", True),
        ("heads", 5),
        ("dropout", 1),
        ("masking", "all"),
        ("retrieval", None),
        ("fusion", "sum"),
        ("norm", "batch"),
        ("activation", "tanh"),
        ("neighbor_latents", "both"),
        ("own_neighbor", "no"),
    ],
)
def test_invalid_setting_raises_with_name_and_value(name, value):
    with pytest.raises(ValueError, match=rf"{name}.*{value}"):
        AGNIConfig(**{name: value})
