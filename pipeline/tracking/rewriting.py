"""Replaces a stored model's files in place, so that its address stays and it loads at every moment."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pipeline.home import home
from pipeline.recommender.recommender import Recommender
from pipeline.recommender.storage import MANIFEST
from pipeline.tracking import files
from pipeline.tracking.pyfunc import SPARE_SUFFIX
from pipeline.tracking.registry import MODEL_FOLDER

_MAIN = f"data/{MODEL_FOLDER}"
_SPARE = _MAIN + SPARE_SUFFIX


@dataclass(frozen=True)
class StoredFiles:
    """A whole spare copy is there while the main one is replaced. A manifest comes last and goes first."""

    uri: str

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        """A local copy: the spare, if a rewrite was cut short after it was whole."""
        with tempfile.TemporaryDirectory(dir=home("tmp")) as scratch:
            folder = _SPARE if self._is_whole(_SPARE) else _MAIN
            yield Path(files.repository(self.uri).download_artifacts(folder, scratch))

    @property
    def exists(self) -> bool:
        """Whether any file is there. Some object stores keep a folder after its files are deleted."""
        return bool(self._entries(_MAIN)) or self._is_whole(_SPARE)

    @property
    def was_cut_short(self) -> bool:
        return _SPARE in self._entries("data")

    def finish(self) -> None:
        """Whatever a rewrite that was cut short has left."""
        if self._is_whole(_SPARE):
            with self.fetched() as folder:
                self._put(folder, _MAIN)
        self._remove(_SPARE)

    def replace(self, folder: Path) -> None:
        self.finish()
        self._put(folder, _SPARE)
        self._put(folder, _MAIN)
        self._remove(_SPARE)

    def delete(self) -> None:
        self._remove(_SPARE)
        self._remove(_MAIN)

    def _entries(self, folder: str) -> list[str]:
        return [entry.path for entry in files.repository(self.uri).list_artifacts(folder)]

    def _is_whole(self, folder: str) -> bool:
        entries = files.repository(self.uri).list_artifacts(folder)
        return any(entry.path == f"{folder}/{MANIFEST}" and entry.file_size for entry in entries)

    def _put(self, local: Path, folder: str) -> None:
        self._remove(folder)
        stored = files.repository(self.uri)
        for path in sorted(local.iterdir(), key=lambda path: path.name == MANIFEST):
            stored.log_artifact(str(path), folder)

    def _remove(self, folder: str) -> None:
        for path, parent in ((f"{folder}/{MANIFEST}", folder), (folder, "data")):
            if path in self._entries(parent):
                files.repository(self.uri).delete_artifacts(path)


@contextmanager
def saved_like(model: Recommender, old: Path) -> Iterator[Path]:
    """A scratch folder with `model`, and the files that lay beside the model in `old`."""
    own = {MANIFEST, *json.loads((old / MANIFEST).read_text())["sha256"]}
    with tempfile.TemporaryDirectory(dir=home("tmp")) as scratch:
        for path in old.iterdir():
            if path.name not in own:
                shutil.copy(path, scratch)
        model.save(scratch)
        yield Path(scratch)
