"""Idiomatic PyTorch implementations of both published models, built from JAX parameters."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from oneclass_jax import AdamW

Params = Mapping[str, Any]


class TorchAGNI(nn.Module):
    """Masks half of the columns and retrieves 3 neighbors, as `AGNIConfig()` does."""

    def __init__(self, params: Params) -> None:
        super().__init__()
        encoder = params["encoder"]
        self.weight = nn.Parameter(_to_tensor(encoder["tokenizer"]["kernel"][..., 0].T))
        self.bias = nn.Parameter(_to_tensor(encoder["tokenizer"]["bias"].T))
        n_layers = len(encoder["layers"]["qkv"]["bias"])
        self.layers = nn.ModuleList(
            _build_encoder_layer(encoder["layers"], i) for i in range(n_layers)
        )
        self.mlp = _build_mlp(encoder["mlp"], "layer", nn.ReLU())
        # The JAX model flattens [width, token], and this one [token, width].
        first: Any = self.mlp[0]
        first.weight.data = first.weight.data.unflatten(1, (24, -1)).mT.flatten(1)
        self.decoder = _build_mlp(params["decoder"], "layer", nn.ReLU())

    def encode_unmasked(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the importance and the latent vector of each unmasked row."""
        tokens = self._apply_layers(self.layers[:-1], rows)
        # The stock layer does not return its weights, so the last one is written out.
        last: Any = self.layers[-1]
        update, weights = last.self_attn(tokens, tokens, tokens, average_attn_weights=False)
        tokens = last.norm1(tokens + update)
        tokens = last.norm2(tokens + last.linear2(last.linear1(tokens).relu()))
        return weights.detach().amax(dim=(1, 2)), self.mlp(tokens.flatten(1))

    def encode_memory(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the unit-length signature and the latent vector of each stored row."""
        importance, latents = self.encode_unmasked(rows)
        return functional.normalize(importance), latents

    def forward(self, rows: Tensor, memory: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Return each row's score, with neighbors from `memory` or else from the batch."""
        importance, latents = self.encode_unmasked(rows)
        masked = rows.scatter(1, importance.topk(rows.shape[1] // 2).indices, 0.0)
        latent = self.mlp(self._apply_layers(self.layers, masked).flatten(1))
        directions = functional.normalize(importance)
        if memory is None:
            similarity = (directions @ directions.T).fill_diagonal_(-math.inf)
        else:
            similarity, latents = directions @ memory[0].T, memory[1]
        context = torch.cat([latent, latents[similarity.topk(3).indices].flatten(1)], dim=1)
        return (rows - self.decoder(context)).square().sum(dim=1)

    def compute_loss(self, rows: Tensor) -> Tensor:
        """Return the training loss of the batch `rows`."""
        return self(rows).mean()

    def _apply_layers(self, layers: Any, rows: Tensor) -> Tensor:
        tokens = rows[..., None] * self.weight + self.bias
        for layer in layers:
            tokens = layer(tokens)
        return tokens


class TorchDisent(nn.Module):
    """`DisentConfig()`'s two heads and no row scaling. The shapes of `params` imply patches."""

    def __init__(self, params: Params) -> None:
        super().__init__()
        self.token_size = len(params["encoder0"]["kernel"])
        self.encoder = _build_mlp(params, "encoder", nn.LeakyReLU(0.2))
        self.decoder = _build_mlp(params, "decoder", nn.LeakyReLU(0.2))
        parts = [params[f"{name}{head}"] for name in ("query", "key", "value") for head in (0, 1)]
        self.qkv = _build_linear(
            *(np.concatenate([p[key] for p in parts], -1) for key in ("kernel", "bias"))
        )

    def compute_errors_and_maps(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the squared errors, summed over heads, and the attention maps."""
        tokens = rows[..., None]
        if self.token_size > 1:
            last_start = rows.shape[1] - self.token_size
            tokens = torch.stack(
                [
                    rows.narrow(1, start, self.token_size)
                    for start in (0, last_start // 2, last_start)
                ],
                1,
            )
        projected = self.qkv(self.encoder(tokens)).unflatten(-1, (3, 2, -1))
        queries, keys, values = projected.permute(2, 3, 0, 1, 4)
        maps = (queries @ keys.mT / math.sqrt(keys.shape[-1])).softmax(dim=-1)
        return (self.decoder(maps @ values) - tokens).square().sum(dim=0), maps

    def forward(self, rows: Tensor, memory: None = None) -> Tensor:
        """Return each row's score."""
        return self.compute_errors_and_maps(rows)[0].sum(dim=(1, 2))

    def encode_memory(self, rows: Tensor) -> None:
        """Return None, since Disent-AD retrieves no rows."""

    def compute_loss(self, rows: Tensor) -> Tensor:
        """Return the training loss of the batch `rows`."""
        errors, maps = self.compute_errors_and_maps(rows)
        return errors.mean() + functional.cosine_similarity(*maps.flatten(2)).mean()


TORCH_MODELS = {"agni": TorchAGNI, "disent": TorchDisent}


def build_optimizer(model: nn.Module, settings: AdamW) -> torch.optim.Optimizer:
    """Return a fused AdamW optimizer for `model` with the given `settings`."""
    rate, decay = settings.learning_rate, settings.weight_decay
    on_gpu = next(model.parameters()).is_cuda
    return torch.optim.AdamW(
        model.parameters(), rate, weight_decay=decay, fused=True, capturable=on_gpu
    )


def run_training_step(
    compute_loss: Callable[[Tensor], Tensor], optimizer: Any, batch: Tensor
) -> Tensor:
    """Update the parameters on `batch`, and return the loss before the update."""
    optimizer.zero_grad()
    loss = compute_loss(batch)
    loss.backward()
    optimizer.step()
    return loss.detach()


@torch.no_grad()
def build_memory(model: Any, stored: Tensor) -> Any:
    """Return the retrieval index that `model` scores against, or None if it needs none."""
    blocks = [model.encode_memory(block) for block in stored.split(64)]
    return blocks[0] and tuple(map(torch.cat, zip(*blocks, strict=True)))


def _to_tensor(array: Any) -> Tensor:
    return torch.from_numpy(np.array(array, order="C"))


def _build_linear(kernel: Any, bias: Any) -> nn.Linear:
    layer = nn.Linear(*kernel.shape)
    layer.load_state_dict({"weight": _to_tensor(kernel.T), "bias": _to_tensor(bias)}, assign=True)
    return layer


def _build_mlp(params: Params, name: str, activation: nn.Module) -> nn.Sequential:
    first, second, third = (_build_linear(**params[f"{name}{index}"]) for index in range(3))
    return nn.Sequential(first, activation, second, activation, third)


def _build_encoder_layer(stacked: Params, index: int) -> nn.TransformerEncoderLayer:
    layer = nn.TransformerEncoderLayer(24, 8, dim_feedforward=48, dropout=0.0, batch_first=True)
    prefixes = {
        "qkv": "self_attn.in_proj_",
        "out": "self_attn.out_proj.",
        "up": "linear1.",
        "down": "linear2.",
        "norm0": "norm1.",
        "norm1": "norm2.",
    }
    state = {
        prefixes[name] + ("bias" if leaf_name == "bias" else "weight"): _to_tensor(array[index].T)
        for name in prefixes
        for leaf_name, array in stacked[name].items()
    }
    layer.load_state_dict(state, assign=True)
    return layer
