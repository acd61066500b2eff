import numpy as np
import pandas as pd

from disent_jax import DisentAD
from oneclass_jax import Batch
from oneclass_jax.scoring.expert import ColumnPadding
from oneclass_jax.scoring.variables import VariableLayout
from oneclass_jax.table.relational import RelationalEncoder
from oneclass_jax.updating.tokens import transfer_params
from tests.support import sample_normal


def test_transferred_network_predicts_equally_after_the_classes_are_reordered(
    unoptimized_compilation,
):
    def build_table(counts):
        colors = np.repeat(["red", "green", "blue"], counts)
        return pd.DataFrame({"color": colors, "size": sample_normal(len(colors))})

    def predict_sizes(encoder, params):
        features = encoder.transform(rows).astype(np.float32)
        expert = DisentAD()._resolve_recipe(1, features.shape[1], encoder).model.expert
        layout = VariableLayout(**expert.build_layout(features.shape[1], features.shape[1]))
        params = {name: values[0] for name, values in params.items()}
        return expert.predict_columns(params, Batch.of(features), layout).likelihood.expected[1, 0]

    # The frequency feature of a level is not transferred, so all levels have nearly equal counts.
    source = RelationalEncoder().fit(build_table([302, 301, 300]))
    target = source.refit(build_table([300, 302, 301]))
    assert source.columns_["color"].levels != target.columns_["color"].levels
    rows = pd.DataFrame({"color": ["red", "green", "blue"], "size": 0.0})
    expert = DisentAD()._resolve_recipe(1, 1, source).model.expert
    shapes = ColumnPadding(expert, 8).sample_params(0)
    trained, initial = (
        {
            name: sample_normal(1, *x.shape, seed=seed).astype(np.float32) / 2
            for name, x in shapes.items()
        }
        for seed in (0, 1)
    )
    expected = predict_sizes(source, trained)
    assert np.ptp(expected, axis=-1).min() > 0.01
    actual = predict_sizes(target, transfer_params(trained, source, initial, target))
    np.testing.assert_allclose(actual, expected, atol=2e-3)
