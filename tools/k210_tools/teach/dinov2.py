"""DINOv2 (Oquab et al., 2023), the default teacher, run straight from its published weights."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import functional


def can_run(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") == "dinov2" and not config.get("use_swiglu_ffn")


class Dinov2:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> None:
        self._config = config
        self._weights = {name.removeprefix("dinov2."): tensor.float() for name, tensor in weights.items()}

    def __call__(self, pictures: torch.Tensor) -> torch.Tensor:
        """The class token and then a token for each patch."""
        tokens = self._embedded(pictures)
        for layer in (f"encoder.layer.{number}" for number in range(self._config["num_hidden_layers"])):
            attended = self._attention(f"{layer}.attention", self._norm(f"{layer}.norm1", tokens))
            tokens = tokens + attended * self._weights[f"{layer}.layer_scale1.lambda1"]
            hidden = functional.gelu(self._linear(f"{layer}.mlp.fc1", self._norm(f"{layer}.norm2", tokens)))
            tokens = tokens + self._linear(f"{layer}.mlp.fc2", hidden) * self._weights[f"{layer}.layer_scale2.lambda1"]
        return self._norm("layernorm", tokens)

    def _embedded(self, pictures: torch.Tensor) -> torch.Tensor:
        projection = self._pair("embeddings.patch_embeddings.projection")
        patches = functional.conv2d(pictures, *projection, stride=self._config["patch_size"])
        positions = self._weights["embeddings.position_embeddings"]
        grid = positions[:, 1:].mT.unflatten(2, (math.isqrt(positions.shape[1] - 1), -1))
        patches = patches + functional.interpolate(grid, patches.shape[2:], mode="bicubic")
        first = self._weights["embeddings.cls_token"] + positions[:, :1]
        return torch.cat([first.expand(len(pictures), -1, -1), patches.flatten(2).mT], 1)

    def _attention(self, name: str, tokens: torch.Tensor) -> torch.Tensor:
        heads = self._config["num_attention_heads"], -1
        query, key, value = (
            self._linear(f"{name}.attention.{part}", tokens).unflatten(2, heads).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(query, key, value)
        return self._linear(f"{name}.output.dense", mixed.transpose(1, 2).flatten(2))

    def _linear(self, name: str, tokens: torch.Tensor) -> torch.Tensor:
        return functional.linear(tokens, *self._pair(name))

    def _norm(self, name: str, tokens: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(tokens, tokens.shape[-1:], *self._pair(name), self._config["layer_norm_eps"])

    def _pair(self, name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
        return self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias")
