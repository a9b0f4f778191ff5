"""A model on disk: arrays and JSON, with a format version and checksums."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.data.catalogue import Catalogue
from pipeline.data.log import Coded, EventLog, Vocabulary
from pipeline.errors import InputError
from pipeline.models.learned import Arrays
from pipeline.ranking.npz import read_arrays, write_arrays

FORMAT = 2
MANIFEST = "manifest.json"
_CATALOGUE = "catalogue.parquet"
_FILES = {1: ("model.json", "ids.json", "log.npz", "arrays.npz")}
_FILES[2] = (*_FILES[1], "ranking.npz")  # type: ignore[assignment]


class Stored(NamedTuple):
    description: dict[str, Any]
    log: EventLog
    learned: Arrays
    ranking: Arrays  # none in format 1, whose ranker is gone
    format: int = FORMAT


def write_model(folder: Path, stored: Stored) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    log = stored.log
    ids = {"users": log.users.ids.tolist(), "items": log.items.ids.tolist()}
    columns = {
        "user": log.user,
        "item": log.item,
        "time": log.time,
        "rating": log.rating,
        "quantity": log.quantity,
    }
    for name, coded in (("event", log.event), ("basket", log.basket)):
        if coded:
            ids[name], columns[name] = coded.vocabulary.ids.tolist(), coded.codes
    (folder / "model.json").write_text(
        json.dumps(stored.description | {"scale": log.declared_scale}, indent=1)
    )
    (folder / "ids.json").write_text(json.dumps(ids))
    present = {name: column for name, column in columns.items() if column is not None}
    for name, arrays in (("log", present), ("arrays", stored.learned), ("ranking", stored.ranking)):
        write_arrays(folder / f"{name}.npz", arrays)
    files = [*_FILES[FORMAT], *[_CATALOGUE] * bool(log.catalogue)]
    if log.catalogue:
        log.catalogue.save(folder / _CATALOGUE)
    # Last, so that a save that was cut short cannot be loaded.
    manifest = {"format": FORMAT, "sha256": {name: checksum(folder / name) for name in files}}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))


def read_model(folder: Path, mapped: bool = False) -> Stored:
    version, files = _verified(folder)
    description = json.loads((folder / "model.json").read_text())
    ids = {name: Vocabulary(texts) for name, texts in json.loads((folder / "ids.json").read_text()).items()}
    columns, scale = read_arrays(folder / "log.npz", mapped), description["scale"]
    event, basket = (Coded(ids[name], columns[name]) if name in ids else None for name in ("event", "basket"))
    log = EventLog(
        ids["users"],
        ids["items"],
        columns["user"],
        columns["item"],
        columns["time"],
        columns.get("rating"),
        scale and tuple(scale),
        event,
        columns.get("quantity"),
        basket,
        catalogue=Catalogue.load(folder / _CATALOGUE) if _CATALOGUE in files else None,
    )
    ranking = read_arrays(folder / "ranking.npz", mapped) if version > 1 else {}
    return Stored(description, log, read_arrays(folder / "arrays.npz", mapped), ranking, version)


def _verified(folder: Path) -> tuple[int, list[str]]:
    """The format, and the names of the files."""
    cure = "Restore it, choose another version, or train again."
    try:
        manifest = json.loads((folder / MANIFEST).read_text())
        version: int = manifest["format"]
        files = [*_FILES.get(version, ()), *{_CATALOGUE} & set(manifest.get("sha256", ()))]
        differing = [n for n in files if checksum(folder / n) != manifest["sha256"][n]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The model in {folder} is missing or damaged ({error}). {cure}") from error
    if version not in _FILES:
        raise InputError(
            f"The model in {folder} has format {version}, and this temporec reads up to format {FORMAT}. "
            "Load it with the release that saved it, or train again."
        )
    if differing:
        raise InputError(f"The model in {folder} is damaged: {differing[0]} fails its checksum. {cure}")
    return version, files


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
