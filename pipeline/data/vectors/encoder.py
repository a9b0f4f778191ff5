"""Turns texts into vectors, with a sentence-embedding model in the layout of Sentence Transformers."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import InputError
from pipeline.kernels import Array

ONNX_FILES, SAFETENSORS = ("onnx/model.onnx", "model.onnx"), "model.safetensors"
_MOST_TOKENS, _TOKENS_PER_BATCH = 128, 1024
_MODULES = ("Transformer", "Pooling", "Normalize")
_MEAN, _FIRST = "pooling_mode_mean_tokens", "pooling_mode_cls_token"


class Encoder:
    def __init__(self, folder: Path) -> None:
        from tokenizers import Tokenizer, Truncation

        self._pools_by_mean = _pooling(folder) == _MEAN
        tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
        length = _json(folder / "sentence_bert_config.json").get("max_seq_length") or _MOST_TOKENS
        tokenizer.truncation, tokenizer.padding = Truncation(min(length, _MOST_TOKENS)), None
        self._tokenizer, self._network = tokenizer.compile(), _network(folder)

    def __call__(self, texts: Sequence[str]) -> Array:
        """Return a unit vector for each of one or more texts."""
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        lengths = np.array([len(own) for own in tokens])
        vectors: dict[int, Array] = {}
        # A batch holds texts of one length. So it needs no padding, and no text's vector depends on another.
        for length in np.unique(lengths).tolist():
            rows = np.flatnonzero(lengths == length)
            for batch in np.array_split(rows, -(-len(rows) * length // _TOKENS_PER_BATCH)):
                states = self._network(np.array([tokens[row] for row in batch], np.int64))
                pooled = states.mean(axis=1) if self._pools_by_mean else states[:, 0]
                vectors |= dict(zip(batch.tolist(), pooled, strict=True))
        found = np.array([vectors[row] for row in range(len(texts))])
        return np.asarray(found / np.linalg.norm(found, axis=1, keepdims=True))


def weights_file(folder: Path) -> Path | None:
    """Return the file of weights that an encoder would read, if the folder has one."""
    return next((folder / name for name in (*ONNX_FILES, SAFETENSORS) if (folder / name).is_file()), None)


def _network(folder: Path) -> Callable[[Array], Array]:
    """Return a function from texts × tokens to texts × tokens × dimensions."""
    from safetensors.numpy import load_file

    from pipeline.data.vectors.bert import Bert

    file, config = weights_file(folder), _json(folder / "config.json")
    if file and file.suffix == ".onnx":
        return _onnx_network(file)
    if file and Bert.can_run(config):
        return Bert(config, load_file(file))
    raise InputError(f"It needs {ONNX_FILES[0]}, or {SAFETENSORS} if it is a BERT model")


def _onnx_network(file: Path) -> Callable[[Array], Array]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # A server needs its cores.
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def states(tokens: Array) -> Array:
        inputs = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        return np.asarray(session.run(None, {own.name: inputs[own.name] for own in session.get_inputs()})[0])

    return states


def _pooling(folder: Path) -> str:
    """Return how the tokens' vectors become the text's. A model that does not say takes their mean."""
    modules = [module["type"].rpartition(".")[2] for module in _json(folder / "modules.json")]
    if others := [module for module in modules if module not in _MODULES]:
        raise InputError(f"It has a {others[0]} module, which temporec cannot run")
    config = _json(folder / "1_Pooling" / "config.json")
    modes = [key for key, value in config.items() if key.startswith("pooling_mode_") and value]
    modes = modes or [{"mean": _MEAN, "cls": _FIRST}.get(mode := config.get("pooling_mode", "mean"), mode)]
    if modes not in ([_MEAN], [_FIRST]):
        raise InputError("It pools its tokens by neither their mean nor the first one")
    return str(modes[0])


def _json(file: Path) -> Any:
    return json.loads(file.read_text()) if file.is_file() else {}
