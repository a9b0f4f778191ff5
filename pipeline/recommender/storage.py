"""A model on disk: arrays and JSON, with a format version and checksums."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline.data.array_file import write_array
from pipeline.data.catalogue import Catalogue
from pipeline.data.earlier import EarlierEvents
from pipeline.data.log import Array, Coded, EventLog, Vocabulary
from pipeline.data.writing import replacing
from pipeline.errors import InputError
from pipeline.migrations.models import in_current_format
from pipeline.models.learned import Arrays

FORMAT = 3
MANIFEST = "manifest.json"
_DESCRIPTION, _IDS, _CATALOGUE, _COMPRESSED = "model.json", "ids.json", "catalogue.parquet", "compressed.npz"
_EARLIER = "earlier.arrow"
_LEAST_MAPPED_BYTES = 1 << 18


class Stored(NamedTuple):
    description: dict[str, Any]
    log: EventLog
    learned: Arrays  # by the model
    ranking: Arrays  # all else that was learned. It is empty where the reranker must be trained anew.


def write_model(folder: Path, stored: Stored) -> None:
    """Write a model, in place of any that `folder` holds."""
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(
        OSError, ValueError, KeyError, TypeError
    ):  # Files of an earlier model may hold other users.
        for name in [*_listed(folder), MANIFEST]:
            (folder / name).unlink(missing_ok=True)
    log = stored.log
    ids = {"users": log.users.ids.tolist(), "items": log.items.ids.tolist()}
    columns = {"user": log.user, "item": log.item, "time": log.time}
    for name, column in log.fields.items():
        if isinstance(column, Coded):
            ids[name], columns[name] = column.vocabulary.ids.tolist(), column.codes
        else:
            columns[name] = column
    (folder / _DESCRIPTION).write_text(
        json.dumps(stored.description | {"scale": log.declared_scale}, indent=1)
    )
    (folder / _IDS).write_text(json.dumps(ids))
    parts: dict[str, dict[str, Any]] = {"log": columns, "model": stored.learned, "ranking": stored.ranking}
    arrays = {
        f"{part}.{k}": array for part, own in parts.items() for k, array in own.items() if array is not None
    }
    files = [_DESCRIPTION, _IDS, *_write_arrays(folder, arrays)]
    if log.catalogue:
        log.catalogue.save(folder / _CATALOGUE)
        files.append(_CATALOGUE)
    if log.earlier:
        log.earlier.save(folder / _EARLIER)
        files.append(_EARLIER)
    # Last, so that a save that was cut short cannot be loaded.
    manifest = {"format": FORMAT, "sha256": {name: checksum(folder / name) for name in files}}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))


def read_model(folder: Path, mapped: bool = False) -> Stored:
    """Read a model of any format.

    Processes share the large arrays of a `mapped` one, until they change them.
    """
    version, files = _verified(folder)
    by_file = {name: _read_arrays(folder / name, mapped) for name in files if name.endswith((".npy", ".npz"))}
    description, arrays = in_current_format(version, json.loads((folder / _DESCRIPTION).read_text()), by_file)
    ids = {name: Vocabulary(texts) for name, texts in json.loads((folder / _IDS).read_text()).items()}
    columns, scale = arrays_under(arrays, "log"), description["scale"]
    user, item, time = (columns.pop(name) for name in ("user", "item", "time"))
    log = EventLog(
        ids["users"],
        ids["items"],
        user,
        item,
        time,
        {name: Coded(ids[name], column) if name in ids else column for name, column in columns.items()},
        scale and tuple(scale),
        catalogue=Catalogue.load(folder / _CATALOGUE) if _CATALOGUE in files else None,
        earlier=EarlierEvents.open(folder / _EARLIER) if _EARLIER in files else None,
    )
    return Stored(description, log, arrays_under(arrays, "model"), arrays_under(arrays, "ranking"))


def arrays_under(arrays: Arrays, part: str) -> Arrays:
    """Return the arrays that are named `part.NAME`, by NAME."""
    return {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{part}.")}


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_arrays(folder: Path, arrays: Arrays) -> list[str]:
    """Write each large array as a file that can be mapped, and return the files' names.

    Small arrays, and those that are mostly zeros such as topics' counts, are compressed together.
    """
    files, compressed = [_COMPRESSED], {}
    for name, array in arrays.items():
        if array.nbytes < _LEAST_MAPPED_BYTES or np.count_nonzero(array) < array.size / 4:
            compressed[name] = array
        else:
            files.append(f"{name}.npy")
            with replacing(folder / files[-1]) as file:
                write_array(file, array)
    with replacing(folder / _COMPRESSED) as file:
        np.savez_compressed(file, allow_pickle=False, **compressed)
    return files


def _read_arrays(path: Path, mapped: bool) -> dict[str, Array]:
    if path.suffix == ".npy":
        return {path.stem: np.asarray(np.load(path, mmap_mode="c" if mapped else None))}
    with np.load(path) as archive:
        return dict(archive)


def _listed(folder: Path) -> dict[str, str]:
    """Return the checksum that the manifest gives for each file of the folder."""
    listed: dict[str, str] = json.loads((folder / MANIFEST).read_text())["sha256"]
    if any(Path(name).name != name for name in listed) or not {_DESCRIPTION, _IDS} <= set(listed):
        raise ValueError("its manifest lists other files than a model's")
    return listed


def _verified(folder: Path) -> tuple[int, list[str]]:
    """Return the format and the names of the files, or raise InputError if they cannot be read."""
    cure = "Restore it, choose another version, or train again."
    try:
        version: int = json.loads((folder / MANIFEST).read_text())["format"]
        listed = _listed(folder) if 1 <= version <= FORMAT else {}
        differing = [name for name, expected in listed.items() if checksum(folder / name) != expected]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The model in {folder} is missing or damaged ({error}). {cure}") from error
    if not listed:
        raise InputError(
            f"The model in {folder} has format {version}, and this temporec reads up to format {FORMAT}. "
            "Load it with the release that saved it, or train again."
        )
    if differing:
        raise InputError(f"The model in {folder} is damaged: {differing[0]} fails its checksum. {cure}")
    return version, list(listed)
