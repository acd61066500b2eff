"""Disent-AD from its equations: NumPy, float64, one row and head at a time, without folding.

It shares no code with the library. Every operation accepts complex numbers, which gives exact
complex-step derivatives without JAX.
"""

import itertools

import numpy as np

_COMPLEX_STEP = 1e-30


def apply_linear(params, x):
    return x @ params["kernel"] + params["bias"]


def leaky_relu(x):
    return np.where(x.real > 0, x, 0.2 * x)


def apply_mlp(params, name, x):
    return apply_linear(
        params[f"{name}2"],
        leaky_relu(
            apply_linear(params[f"{name}1"], leaky_relu(apply_linear(params[f"{name}0"], x)))
        ),
    )


def compute_cosine(a, b):
    return (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())


def normalize_row(row, row_norm):
    if row_norm == "minmax":
        return (row - row.min()) / (row.max() - row.min())
    return (row - row.mean()) / row.std(ddof=1) if row_norm == "standard" else row


def compute_row_outputs(params, x, config):
    encoded = apply_mlp(params, "encoder", x)
    maps, values = [], []
    for head in range(config.heads):
        q, k, v = (
            apply_linear(params[f"{name}{head}"], encoded) for name in ("query", "key", "value")
        )
        powers = np.exp(q @ k.T / np.sqrt(config.width))
        maps.append(powers / powers.sum(axis=1, keepdims=True))
        values.append(v)
    if config.complement:
        maps.append(1 - maps[0])
        values.append(values[0])
    reconstructions = [
        apply_mlp(params, "decoder", a @ v) for a, v in zip(maps, values, strict=True)
    ]
    cosines = [compute_cosine(a, b) for a, b in itertools.combinations(maps, 2)]
    return {
        "tokens": x,
        "attention": maps,
        "reconstructions": reconstructions,
        "score": sum(((x - reconstruction) ** 2).sum() for reconstruction in reconstructions),
        "reconstruction_loss": sum(
            ((x - reconstruction) ** 2).mean() for reconstruction in reconstructions
        ),
        "disentangling_loss": np.mean(cosines or 0),
    }


def run_forward(params, rows, config, token_columns):
    """Compute every output, for tokens with the column indices `token_columns`."""
    results = [
        compute_row_outputs(
            params, normalize_row(row, config.row_norm)[np.array(token_columns)], config
        )
        for row in rows
    ]
    return {name: np.array([result[name] for result in results]) for name in results[0]}


def compute_loss(params, rows, config, token_columns):
    output = run_forward(params, rows, config, token_columns)
    weight = config.disentangling_weight
    return output["reconstruction_loss"].mean() + weight * output["disentangling_loss"].mean()


def compute_derivative(params, layer, leaf_name, direction, *args):
    """Return the loss's complex-step derivative along `direction` in `params[layer][leaf_name]`."""
    perturbed = {
        **params,
        layer: {
            **params[layer],
            leaf_name: params[layer][leaf_name] + 1j * _COMPLEX_STEP * direction,
        },
    }
    return compute_loss(perturbed, *args).imag / _COMPLEX_STEP
