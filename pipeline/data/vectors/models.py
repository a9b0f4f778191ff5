"""Finds the sentence-embedding model that a setting names, on the Hugging Face Hub or in a folder.

A *pinned* name is NAME@VERSION, where the version is the Hub's commit or a digest of the folder's files.
Vectors of two versions cannot be compared, so catalogues and fitted models hold only pinned names.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from pipeline.data.catalogue import Catalogue
from pipeline.data.vectors.cells import VECTOR
from pipeline.data.vectors.encoder import ONNX_FILES, SAFETENSORS, Encoder, weights_file
from pipeline.errors import InputError

_PACKAGES = ("huggingface_hub", "onnxruntime", "safetensors", "tokenizers")
_DESCRIPTIONS = [
    "config.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer.json",
    "1_Pooling/config.json",
]


def with_embedding_model(catalogue: Catalogue, name: str | None) -> Catalogue:
    """Return the catalogue, whose vectors are to be computed by the model of this name, if one is given."""
    if not name:
        return catalogue
    if not any(map(catalogue.has, ("title", "category", "text"))):
        raise InputError(
            "catalogue.embedding_model has nothing to embed. Give a catalogue with titles or texts."
        )
    # Posted vectors are merely not read, or one post would stop every run.
    if column := catalogue.roles.get(VECTOR):
        raise InputError(
            f"The catalogue has vectors in {column!r}, and catalogue.embedding_model would compute others. "
            "Remove that setting, or set catalogue.columns.vector=none."
        )
    return replace(catalogue, embedding_model=pinned(name))


def pinned(name: str) -> str:
    """Return the pinned name of a model, once it is on this machine and has been loaded."""
    with _explained(name):
        if (folder := Path(name).expanduser()).is_dir():
            found = f"{folder.resolve()}@{_digest(folder)}"
        elif name.startswith(("/", ".", "~")):
            raise InputError("There is no such folder")
        else:
            repository, _, revision = name.partition("@")
            found = f"{repository}@{_snapshot(repository, revision or None).name}"
    encoder(found)
    return found


@lru_cache(1)
def encoder(pinned_name: str) -> Encoder:
    """Return the encoder for a name that `pinned` gave, on this or another machine."""
    name, _, version = pinned_name.rpartition("@")
    with _explained(name):
        if not Path(name).is_absolute():
            return Encoder(_snapshot(name, version))
        if _digest(Path(name)) != version:
            raise InputError("Its files have changed since the run that named it")
        return Encoder(Path(name))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    if not all(map(find_spec, _PACKAGES)):
        raise InputError("catalogue.embedding_model needs an extra: pip install 'temporec[embeddings]'")
    try:
        yield
    except Exception as error:  # The four libraries' errors have no other base in common.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"The embedding model {name!r:.200} cannot be used. {cause}. Check catalogue.embedding_model."
        ) from error


def _snapshot(repository: str, revision: str | None) -> Path:
    """Return the folder of a model from the Hub. The Hub is asked only if the machine lacks the model."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    for is_local in (True, False):
        for weights in (*ONNX_FILES, SAFETENSORS):
            try:
                folder = Path(
                    snapshot_download(
                        repository,
                        revision=revision,
                        allow_patterns=_files(weights),
                        local_files_only=is_local,
                    )
                )
            except OSError:
                if is_local:
                    continue
                raise
            if (folder / weights).is_file() and (folder / "tokenizer.json").is_file():
                return folder
    raise InputError(f"It lacks tokenizer.json, or has neither {ONNX_FILES[0]} nor {SAFETENSORS}")


def _digest(folder: Path) -> str:
    if not (file := weights_file(folder)):
        raise InputError(f"The folder has neither {ONNX_FILES[0]} nor {SAFETENSORS}")
    digest = hashlib.sha256()
    for name in _files(str(file.relative_to(folder))):
        if (folder / name).is_file():
            with (folder / name).open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]


def _files(weights: str) -> list[str]:
    """Return the files that decide a model's vectors. A large ONNX model has a second one of weights."""
    return [*_DESCRIPTIONS, weights, f"{weights}_data"]
