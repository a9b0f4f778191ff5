"""A stored model as MLflow sees it. Every stored version's loader is or calls this module: don't move it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.data.changes import Change
from pipeline.data.events import as_events
from pipeline.data.ids import as_ids
from pipeline.data.log import Array
from pipeline.errors import InputError
from pipeline.ranking.storage import MANIFEST
from pipeline.recommender.loading import load
from pipeline.recommender.recommender import Recommender
from pipeline.recommender.requests import standing_rules

_TITLES_OF_FORMAT_1 = "titles.json"
# While a model is rewritten, a whole copy lies beside it under this ending.
SPARE_SUFFIX = ".next"
_TITLE_COLUMN = 5
_ROWS_PER_BLOCK = 100_000


@dataclass(frozen=True)
class Packaged:
    """A model with its items' titles."""

    model: Recommender

    @classmethod
    def load(cls, folder: Path, mapped: bool = False) -> "Packaged":
        """An erasure may be replacing its files, or may have died at it."""
        for candidate in (folder, folder.with_name(folder.name + SPARE_SUFFIX), folder):
            with suppress(OSError, ValueError):
                manifest = (candidate / MANIFEST).read_bytes()
                packaged = cls._read(candidate, mapped)
                if (candidate / MANIFEST).read_bytes() == manifest:
                    return packaged
        return cls._read(folder, mapped)

    @classmethod
    def _read(cls, folder: Path, mapped: bool) -> "Packaged":
        model = load(folder, mapped)
        if (folder / _TITLES_OF_FORMAT_1).exists():
            titles = json.loads((folder / _TITLES_OF_FORMAT_1).read_text(encoding="utf-8"))
            model.change_items([Change(item, "title", title) for item, title in titles.items()])
        return cls(model)

    def titled(self, lists: pd.DataFrame, column: str = "item") -> pd.DataFrame:
        if (catalogue := self.model.catalogue).has("title"):
            titles: Any = pd.array(catalogue.titles(lists[column].tolist()), "str")
            lists.insert(_TITLE_COLUMN, "title", titles)
        return lists

    def titled_columns(self, lists: dict[str, Array]) -> dict[str, Array]:
        columns = list(lists.items())
        if (catalogue := self.model.catalogue).has("title"):
            columns.insert(_TITLE_COLUMN, ("title", catalogue.titles(lists["item"].tolist())))
        return dict(columns)

    def follow_rules(self, project: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
        """The project file's rules hold beside the version's own, and `changes` replace both, key by key."""
        added, replaced = (
            {key.removeprefix("rules."): layer[key] for key in layer if key.startswith("rules.")}
            for layer in (project, changes)
        )
        if added or replaced:
            items = self.model.items
            rules = self.model.rules.along_with(standing_rules(added, items))
            self.model.rules = standing_rules(rules.flat() | replaced, items) if replaced else rules

    def lists_in_blocks(self, users: list[str], n: int, **options: Any) -> Iterator[pd.DataFrame]:
        """Lists for any number of users, a bounded number of rows at a time."""
        users = list(dict.fromkeys(users))
        step = max(1, _ROWS_PER_BLOCK // min(n, len(self.model.log.items)))
        for start in range(0, max(len(users), 1), step):
            yield self.titled(self.model.recommend(users[start : start + step], n, **options))

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Ratings if the input has a column `item`, and otherwise lists."""
        params = params or {}
        events = None
        if params.get("events"):
            try:
                records = json.loads(params["events"])
            except ValueError as error:
                raise InputError(f"events is not valid JSON: {error}.") from None
            events = as_events(records, self.model.log)
        basket = params.get("basket") or None
        if "user" not in model_input:
            raise InputError("The input needs a column `user`.")
        if "item" in model_input:
            return self.model.predict(model_input, events=events)
        lists = self.model.recommend(
            [user for user in as_ids(model_input["user"].explode()) if user or not basket],
            params.get("n", 10),
            events=events,
            basket=basket,
            allow=params.get("allow") or None,
            deny=params.get("deny") or None,
            explain=params.get("explain", False),
            where=params.get("where") or None,
            max_per=params.get("max_per") or None,
            repeats=params.get("repeats") or None,
            variety=None if params.get("variety", -1) == -1 else params["variety"],
        )
        return self.titled(lists)


def _load_pyfunc(data_path: str) -> Packaged:
    return Packaged.load(Path(data_path))
