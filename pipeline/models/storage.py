"""A model on disk: arrays and JSON, with a format version and checksums."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.log import Array, EventLog, Vocabulary
from pipeline.errors import InputError

FORMAT = 1
_MANIFEST = "manifest.json"
_FILES = ("model.json", "ids.json", "log.npz", "arrays.npz")


def write_model(folder: Path, description: dict[str, Any], log: EventLog, arrays: dict[str, Array]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ids = {"users": log.users.ids.tolist(), "items": log.items.ids.tolist()}
    columns = {"user": log.user, "item": log.item, "time": log.time}
    if log.rating is not None:
        columns["rating"] = log.rating
    (folder / "model.json").write_text(json.dumps(description | {"scale": log.declared_scale}, indent=1))
    (folder / "ids.json").write_text(json.dumps(ids))
    np.savez(folder / "log.npz", allow_pickle=False, **columns)
    np.savez(folder / "arrays.npz", allow_pickle=False, **arrays)
    # Last, so that a save that was cut short cannot be loaded.
    manifest = {"format": FORMAT, "sha256": {name: _checksum(folder / name) for name in _FILES}}
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1))


def read_model(folder: Path) -> tuple[dict[str, Any], EventLog, dict[str, Array]]:
    _verify(folder)
    description = json.loads((folder / "model.json").read_text())
    ids = json.loads((folder / "ids.json").read_text())
    with np.load(folder / "log.npz") as columns, np.load(folder / "arrays.npz") as arrays:
        scale = description["scale"]
        log = EventLog(
            Vocabulary(ids["users"]),
            Vocabulary(ids["items"]),
            columns["user"],
            columns["item"],
            columns["time"],
            columns.get("rating"),
            scale and tuple(scale),
        )
        return description, log, dict(arrays)


def _verify(folder: Path) -> None:
    cure = "Restore it, choose another version, or train again."
    try:
        manifest = json.loads((folder / _MANIFEST).read_text())
        version = manifest["format"]
        differing = version == FORMAT and [
            n for n in _FILES if _checksum(folder / n) != manifest["sha256"][n]
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The model in {folder} is missing or damaged ({error}). {cure}") from error
    if version != FORMAT:
        raise InputError(
            f"The model in {folder} has format {version}, and this temporec reads format {FORMAT}. "
            "Load it with the release that saved it, or train again."
        )
    if differing:
        raise InputError(f"The model in {folder} is damaged: {differing[0]} fails its checksum. {cure}")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
