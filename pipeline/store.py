"""Where tasks leave files for each other: the home, or the object store in $TEMPOREC_STORE."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import fsspec
from pydantic import BaseModel

from pipeline.home import STORE_VARIABLE, home, home_path, private_folder

Record = TypeVar("Record", bound=BaseModel)


class Store:
    """Files under keys such as `snapshots/shop/1f3a.parquet`. A file appears whole or not at all."""

    def __init__(self) -> None:
        self.url = (os.environ.get(STORE_VARIABLE) or str(home_path())).rstrip("/")
        # Other workers write too, so a remembered listing would be wrong.
        self._files, self._root = fsspec.url_to_fs(self.url, use_listings_cache=False)
        self._is_local = "file" in self._files.protocol

    def location(self, key: str) -> str:
        return f"{self.url}/{key}"

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"

    def exists(self, key: str) -> bool:
        return bool(self._files.exists(self._path(key)))

    def list(self, folder: str) -> list[str]:
        """Return the names of a folder's entries."""
        if not self.exists(folder):
            return []
        names = (Path(path).name for path in self._files.ls(self._path(folder), detail=False))
        return sorted(name for name in names if not name.startswith("."))

    def walk(self, folder: str) -> Sequence[str]:
        """Return the keys of all files below a folder, hidden ones included."""
        top = f"{self._path(folder)}/"
        # Some object stores keep a folder after its last file is deleted, and `find` then returns it.
        paths = (
            path for path, info in self._files.find(top, detail=True).items() if info["type"] != "directory"
        )
        return [f"{folder}/{path.removeprefix(top)}" for path in sorted(paths)]

    def size(self, key: str) -> int:
        return int(self._files.du(self._path(key)))

    def remove(self, key: str) -> None:
        if self.exists(key):
            self._files.rm(self._path(key), recursive=True)

    @contextmanager
    def reading(self, key: str) -> Iterator[Path]:
        """Give a local file with the key's content."""
        if self._is_local:
            yield Path(self._path(key))
            return
        with tempfile.TemporaryDirectory(dir=home("tmp")) as folder:
            path = Path(folder, Path(key).name)
            self._files.get_file(self._path(key), str(path))
            yield path

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        """Give a local path to write, which is published when the block ends without an error."""
        home()
        target = Path(self._path(key))
        scratch = private_folder(Path(self._root), *key.split("/")[:-1]) if self._is_local else home("tmp")
        with tempfile.TemporaryDirectory(dir=scratch, prefix=".") as folder:
            draft = Path(folder, target.name)
            yield draft
            if self._is_local:
                draft.replace(target)
            else:
                self._files.put_file(str(draft), self._path(key))

    def read_text(self, key: str) -> str:
        return str(self._files.read_text(self._path(key), encoding="utf-8"))

    def write_text(self, key: str, text: str) -> None:
        with self.writing(key) as path:
            path.write_text(text, encoding="utf-8")

    def read(self, key: str, record: type[Record]) -> Record:
        return record.model_validate_json(self.read_text(key))

    def write(self, key: str, record: BaseModel) -> None:
        self.write_text(key, record.model_dump_json(indent=1))
