"""A stored model as MLflow sees it. Every stored version's loader is or calls this module: don't move it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.events import as_events
from pipeline.data.ids import as_ids
from pipeline.data.log import Array
from pipeline.errors import InputError
from pipeline.ranking.loading import load
from pipeline.ranking.recommender import Recommender

TITLES_FILE = "titles.json"
_TITLE_COLUMN = 5
_ROWS_PER_BLOCK = 100_000


@dataclass(frozen=True)
class Packaged:
    """A model with its items' titles."""

    model: Recommender
    titles: dict[str, str]

    @classmethod
    def load(cls, folder: Path, mapped: bool = False) -> "Packaged":
        model = load(folder, mapped)
        model.titles = titles = json.loads((folder / TITLES_FILE).read_text(encoding="utf-8"))
        return cls(model, titles)

    def titled(self, lists: pd.DataFrame, column: str = "item") -> pd.DataFrame:
        if self.titles:
            titles: Any = pd.array(self._titles_of(lists[column]), "str")
            lists.insert(_TITLE_COLUMN, "title", titles)
        return lists

    def titled_columns(self, lists: dict[str, Array]) -> dict[str, Array]:
        columns = list(lists.items())
        if self.titles:
            columns.insert(_TITLE_COLUMN, ("title", np.array(self._titles_of(lists["item"]), object)))
        return dict(columns)

    def _titles_of(self, items: Any) -> list[str]:
        return [self.titles.get(item, "") for item in items.tolist()]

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
        if "user" not in model_input:
            raise InputError("The input needs a column `user`.")
        if "item" in model_input:
            return self.model.predict(model_input, events=events)
        lists = self.model.recommend(
            as_ids(model_input["user"].explode()),
            params.get("n", 10),
            events=events,
            allow=params.get("allow") or None,
            deny=params.get("deny") or None,
            explain=params.get("explain", False),
        )
        return self.titled(lists)


def _load_pyfunc(data_path: str) -> Packaged:
    return Packaged.load(Path(data_path))
