"""Runs a BERT encoder in NumPy, for models that are published without an ONNX file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

from pipeline.kernels import Array


class Bert:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Array]) -> None:
        """The arguments hold the contents of `config.json` and `model.safetensors`."""
        self._config = config
        self._weights = {
            name.removeprefix("bert."): np.asarray(array, np.float32) for name, array in weights.items()
        }

    @staticmethod
    def can_run(config: Mapping[str, Any]) -> bool:
        positions = config.get("position_embedding_type", "absolute")
        return (config.get("model_type"), config.get("hidden_act"), positions) == ("bert", "gelu", "absolute")

    def __call__(self, tokens: Array) -> Array:
        """Return texts × tokens × dimensions, for texts that have equally many tokens."""
        states = (
            self._weights["embeddings.word_embeddings.weight"][tokens]
            + self._weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
            + self._weights["embeddings.token_type_embeddings.weight"][0]
        )
        # One row for each token of every text, so that a layer is one large product.
        states = self._normalised("embeddings", states.reshape(tokens.size, -1))
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            attended = self._attended(f"{layer}.attention.self", states, len(tokens))
            states = self._added(f"{layer}.attention.output", attended, states)
            expanded = _gelu(self._linear(f"{layer}.intermediate.dense", states))
            states = self._added(f"{layer}.output", expanded, states)
        return states.reshape(*tokens.shape, -1)

    def _attended(self, name: str, states: Array, texts: int) -> Array:
        shape = texts, len(states) // texts, self._config["num_attention_heads"], -1
        query, key, value = (
            self._linear(f"{name}.{part}", states).reshape(shape).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        attention = softmax(query @ key.swapaxes(2, 3) * query.shape[-1] ** -0.5, axis=-1)
        return np.asarray((attention @ value).swapaxes(1, 2).reshape(states.shape))

    def _added(self, name: str, inputs: Array, residual: Array) -> Array:
        return self._normalised(name, self._linear(f"{name}.dense", inputs) + residual)

    def _linear(self, name: str, inputs: Array) -> Array:
        return np.asarray(inputs @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"])

    def _normalised(self, name: str, states: Array) -> Array:
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        spread = np.sqrt(states.var(axis=1, keepdims=True) + self._config.get("layer_norm_eps", 1e-12))
        return np.asarray((states - states.mean(axis=1, keepdims=True)) / spread * scale + shift)


def _gelu(inputs: Array) -> Array:
    """Return the approximation by tanh, which is within 0.001 and much faster than the error function."""
    return np.asarray(0.5 * inputs * (1 + np.tanh(inputs * (0.7978846 + 0.0356774 * inputs * inputs))))
