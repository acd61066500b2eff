"""AGNI from its equations: NumPy, float64, one row and head at a time, tokens as [token, width].

It shares no code with the library, and takes only the names of parameters and settings from it.
Every operation accepts complex numbers, which gives exact complex-step derivatives without JAX.
"""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np

_COMPLEX_STEP = 1e-30


def apply_linear(params, x):
    return x @ params["kernel"] + params["bias"]


def relu(x):
    return np.where(x.real > 0, x, 0)


def gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def apply_mlp(params, x):
    return apply_linear(
        params["layer2"],
        relu(apply_linear(params["layer1"], relu(apply_linear(params["layer0"], x)))),
    )


def apply_layer_norm(params, x):
    centered = x - x.mean(axis=1, keepdims=True)
    variance = (centered**2).mean(axis=1, keepdims=True)
    return centered / np.sqrt(variance + 1e-5) * params["scale"] + params["bias"]


def apply_self_attention(params, x, heads):
    queries, keys, values = (
        np.split(part, heads, axis=1)
        for part in np.split(apply_linear(params["qkv"], x), 3, axis=1)
    )
    maps = []
    for query, key in zip(queries, keys, strict=True):
        powers = np.exp(query @ key.T / math.sqrt(query.shape[1]))
        maps.append(powers / powers.sum(axis=1, keepdims=True))
    outputs = np.hstack([weights @ value for weights, value in zip(maps, values, strict=True)])
    return apply_linear(params["out"], outputs), np.array(maps).real


def apply_transformer_layer(params, x, config):
    def apply_feedforward(x):
        activation = {"relu": relu, "gelu": gelu}[config.activation]
        return apply_linear(params["down"], activation(apply_linear(params["up"], x)))

    if config.norm == "pre":
        update, maps = apply_self_attention(
            params, apply_layer_norm(params["norm0"], x), config.heads
        )
        x = x + update
        return x + apply_feedforward(apply_layer_norm(params["norm1"], x)), maps
    update, maps = apply_self_attention(params, x, config.heads)
    x = apply_layer_norm(params["norm0"], x + update)
    return apply_layer_norm(params["norm1"], x + apply_feedforward(x)), maps


def encode_row(params, row, config):
    w, b = params["tokenizer"]["kernel"], params["tokenizer"]["bias"]
    tokens = [value * w[:, i, 0] + b[:, i] for i, value in enumerate(row)]
    n_columns = len(tokens)
    x = np.array([*tokens, params["class_token"].ravel()] if config.class_token else tokens)
    for depth in range(config.layers):
        layer = {
            name: {kind: stacked[depth] for kind, stacked in part.items()}
            for name, part in params["layers"].items()
        }
        x, maps = apply_transformer_layer(layer, x, config)
    return SimpleNamespace(
        latent=apply_mlp(params["mlp"], x[-1] if config.class_token else x.T.ravel()),
        pooled=x.real.max(axis=0),
        importance=np.array([maps[:, :, i].max() for i in range(n_columns)]),
        attention=maps[:, :n_columns, :n_columns],
    )


def select_top_k(values, candidates, k):
    """Return the `k` best candidates. Ties, to within rounding, go to the lower index."""
    return sorted(candidates, key=lambda i: (-round(values[i], 13), i))[:k]


def compute_row_outputs(params, row, config):
    """Compute the outputs that do not depend on candidate rows."""
    outputs = encode_row(params["encoder"], row, config)
    n_columns = len(row)
    k = min(max(math.floor(Fraction(str(config.mask_ratio)) * n_columns), 1), n_columns - 1)
    outputs.mask = np.zeros(len(row), bool)
    outputs.mask[
        select_top_k(outputs.importance, range(n_columns), 0 if config.masking == "none" else k)
    ] = True
    outputs.z = encode_row(params["encoder"], np.where(outputs.mask, 0, row), config).latent
    outputs.signature = outputs.pooled if config.retrieval == "embedding" else outputs.importance
    outputs.neighbor_latent = outputs.z if config.neighbor_latents == "masked" else outputs.latent
    return outputs


def compute_cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def fuse_latents(z, retrieved, config):
    if config.retrieval == "none":
        return z
    if config.fusion == "mean":
        return np.mean([z, *retrieved], axis=0)
    if config.fusion == "neighbor-mean":
        return np.concatenate([z, np.mean(retrieved, axis=0) if retrieved else 0 * z])
    return np.concatenate([z, *retrieved, *[0 * z] * (config.n_neighbors - len(retrieved))])


def run_forward(params, rows, config, stored=None, skipped=None):
    """Compute every output, with neighbors from `stored` or else from `rows`."""
    row_outputs = [compute_row_outputs(params, row, config) for row in rows]
    candidates = (
        row_outputs
        if stored is None
        else [compute_row_outputs(params, row, config) for row in stored]
    )
    if stored is None and not config.own_neighbor:
        skipped = [[i] for i in range(len(rows))]
    n_neighbors = 0 if config.retrieval == "none" else config.n_neighbors
    for i, (row, outputs) in enumerate(zip(rows, row_outputs, strict=True)):
        allowed = [j for j in range(len(candidates)) if skipped is None or j not in skipped[i]]
        indices = select_top_k(
            [compute_cosine(outputs.signature, candidate.signature) for candidate in candidates],
            allowed,
            n_neighbors,
        )
        retrieved = [candidates[j].neighbor_latent for j in indices]
        if not config.neighbor_gradients:
            retrieved = [latent.real for latent in retrieved]
        outputs.neighbors = indices + [-1] * (n_neighbors - len(indices))
        outputs.reconstruction = apply_mlp(
            params["decoder"], fuse_latents(outputs.z, retrieved, config)
        )
        outputs.score = ((row - outputs.reconstruction) ** 2).sum()
    return {
        name: np.array([vars(outputs)[name] for outputs in row_outputs])
        for name in vars(row_outputs[0])
    }


def compute_derivative(params, path, direction, rows, config):
    """Return the loss's complex-step derivative along `direction` in the parameter at `path`."""

    def perturb_params(node, path):
        if not path:
            return node + 1j * _COMPLEX_STEP * direction
        return {**node, path[0]: perturb_params(node[path[0]], path[1:])}

    return (
        run_forward(perturb_params(params, path), rows, config)["score"].mean().imag / _COMPLEX_STEP
    )
