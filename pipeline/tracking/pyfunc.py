"""Presents a stored model to MLflow. Every stored version's loader needs this module, so it cannot move."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.data.changes import Change
from pipeline.data.events import as_events
from pipeline.data.ids import as_ids
from pipeline.data.log import Array
from pipeline.errors import InputError
from pipeline.migrations.models import titles_beside
from pipeline.recommender import tables
from pipeline.recommender.loading import load_model
from pipeline.recommender.options import Form
from pipeline.recommender.recommender import Recommender
from pipeline.recommender.requests import ListRequest
from pipeline.recommender.storage import MANIFEST

# While a model is rewritten, a whole copy lies beside it under this ending.
SPARE_SUFFIX = ".next"
_TITLE_COLUMN = 5
_ROWS_PER_BLOCK = 100_000


@dataclass(frozen=True)
class Packaged:
    """This wraps a model, and adds the items' titles to its lists."""

    model: Recommender
    # What MLflow passes for each parameter that its caller leaves out.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # It is called before each of MLflow's requests, to take the current catalogue and rules.
    follow_shop: Callable[[], None] = field(default=lambda: None)

    @classmethod
    def load(cls, folder: Path, mapped: bool = False) -> "Packaged":
        """Load a model, or its spare copy if an erasure is replacing its files or died while it did."""
        for candidate in (folder, folder.with_name(folder.name + SPARE_SUFFIX), folder):
            with suppress(OSError, ValueError):
                manifest = (candidate / MANIFEST).read_bytes()
                packaged = cls._read(candidate, mapped)
                if (candidate / MANIFEST).read_bytes() == manifest:
                    return packaged
        return cls._read(folder, mapped)

    @classmethod
    def _read(cls, folder: Path, mapped: bool) -> "Packaged":
        model = load_model(folder, mapped)
        model.change_items([Change(item, "title", title) for item, title in titles_beside(folder).items()])
        return cls(model)

    def titled(self, lists: pd.DataFrame, column: str = "item") -> pd.DataFrame:
        if (catalogue := self.model.catalogue).has("title"):
            titles: Any = pd.array(catalogue.titles(lists[column].tolist()), "str")
            lists.insert(_TITLE_COLUMN + ("scenario" in lists), "title", titles)
        return lists

    def titled_columns(self, lists: dict[str, Array]) -> dict[str, Array]:
        columns = list(lists.items())
        if (catalogue := self.model.catalogue).has("title"):
            columns.insert(_TITLE_COLUMN, ("title", catalogue.titles(lists["item"].tolist())))
        return dict(columns)

    def lists_in_blocks(self, users: list[str], n: int | None, **options: Any) -> Iterator[pd.DataFrame]:
        """Yield lists for any number of users, a bounded number of rows at a time."""
        users, request = list(dict.fromkeys(users)), ListRequest.of(n=n, **options)
        step = max(1, _ROWS_PER_BLOCK // min(request.n, len(self.model.log.items)))
        for start in range(0, max(len(users), 1), step):
            block = request.model_copy(update={"users": users[start : start + step]})
            yield self.titled(tables.frame(self.model.answer_lists(block)))

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Return ratings if the input has a column `item`, and otherwise lists."""
        self.follow_shop()
        options = {
            name: value
            for name, value in (params or {}).items()
            if value != "" and value != self.defaults.get(name)
        }
        for option in ListRequest.options():
            if option.form is Form.EVENTS and option.name in options:
                options[option.name] = as_events(_parsed(option.name, options[option.name]), self.model.log)
        if "user" not in model_input:
            raise InputError("The input needs a column `user`.")
        if "item" in model_input:
            return self.model.predict(model_input, events=options.get("events"))
        may_be_guest = options.get("basket") or options.get("item")
        users = [user for user in as_ids(model_input["user"].explode()) if user or not may_be_guest]
        return self.titled(self.model.recommend(users, **options))


def _parsed(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from None


def _load_pyfunc(data_path: str) -> Packaged:
    from mlflow.models import Model  # Here, as the commands load a version without it.

    from pipeline.tracking.current_shop import shop_follower  # Here, as it reads the registry.

    stored, packaged = Model.load(Path(data_path).parents[1]), Packaged.load(Path(data_path))
    # From the version's own signature: in an older one, an empty `allow` means that none was given.
    defaults = {parameter.name: parameter.default for parameter in stored.get_params_schema()}
    return replace(packaged, defaults=defaults, follow_shop=shop_follower(stored.run_id, packaged.model))
