"""What the routes share: the loaded models, the thread that writes, and the making of answers."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

import pandas as pd
from fastapi import HTTPException, Response
from pydantic_core import to_json

from pipeline.config.settings import Settings
from pipeline.data.clock import now as now
from pipeline.data.ids import as_id
from pipeline.data.list_ids import time_in
from pipeline.data.log import Array
from pipeline.data.posted.connections import StoreError
from pipeline.errors import InputError
from pipeline.online.impressions import Record, expanded, whole_lists
from pipeline.online.served import Served
from pipeline.serving.arms import Arms
from pipeline.serving.champions import Champions
from pipeline.serving.feed import PATIENCE_SECONDS
from pipeline.serving.hangups import while_wanted
from pipeline.serving.held import Loaded
from pipeline.serving.list_log import UNSETTLED, WRITE_SECONDS, ListLog, lists_in
from pipeline.serving.metrics import Metrics
from pipeline.serving.tally import Tally
from pipeline.tracking.pyfunc import Packaged

_EXPIRY_SECONDS, _TALLY_SECONDS = 60, 1
_PAUSES_FOR_LISTS = (0, 0.1, 0.2, 0.3, 0.5, 1)
Table = pd.DataFrame | dict[str, Array]
Result = TypeVar("Result")


class Service:
    def __init__(self, champions: Champions, settings: Settings) -> None:
        self.champions, self.feed, self.metrics = champions, champions.feed, Metrics(champions)
        self.settings = settings
        # Apart from the threads that answer, so that posts to a store that hangs cannot use those up.
        self._writer = ThreadPoolExecutor(1, "events")
        self._embedder = ThreadPoolExecutor(1, "embedding")
        self.lists = ListLog(champions.name, settings.results.keep_days, self.metrics)
        self.arms = Arms(champions, self.lists)

    def keep_records(self) -> None:
        """Begin to write and expire served lists, and to count what they led to."""
        champions = self.champions
        champions.repeat(self.lists.expire, _EXPIRY_SECONDS)
        if self.lists.is_on:
            champions.repeat(self.lists.write, WRITE_SECONDS)
            tally = Tally(champions.name, self.settings, self.feed.visitors, self.metrics)
            champions.repeat(tally.count, _TALLY_SECONDS)

    @property
    def problems(self) -> dict[str, str]:
        """The cause of each fault through which the server goes on answering."""
        causes = self.champions.problems.copy() | self.champions.shop_problems.copy()
        causes |= {"events": why} if (why := self.feed.problem) else {}
        return causes | ({"lists": why} if (why := self.lists.problem) else {})

    async def written(self, post: Callable[[], Result]) -> Result:
        """Run `post` on the thread that writes, and raise StoreError if it takes too long."""
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._writer, post)
        except TimeoutError:
            raise StoreError("The event store did not answer in time.") from None

    async def follow_items(self) -> None:
        """Give the models the posted items. Embedding may take long, so no other post waits behind it."""
        catalogues = [each.packaged.model.log.catalogue for each in list(self.champions.loaded.values())]
        if any(catalogue and catalogue.embedding_model for catalogue in catalogues):
            await asyncio.get_running_loop().run_in_executor(self._embedder, self.feed.follow_items)
        else:
            await self.written(self.feed.follow_items)

    async def with_items(self, records: Sequence[Record]) -> tuple[Sequence[Record], list[str]]:
        """Return the events, with an impression of each item in place of each impression of a whole list.

        Also return the ids of those lists that have expired or were lost, whose impressions are left out.
        """
        if not (ids := whole_lists(records)):
            return records, []
        if not self.lists.is_on:
            raise InputError(
                "results.keep_days is 0, so no list is logged. Send an impression for each item."
            )
        lists = await self.served_lists([records[index] for index in ids])
        return await self.written(partial(expanded, records, ids, lists)), sorted({*ids.values()} - {*lists})

    async def served_lists(self, impressions: Iterable[Record]) -> dict[str, Served]:
        """Return the logged lists that these impressions name, after waiting for any that a worker holds."""
        users = {as_id(each["list"]): str(each.get("user")) for each in impressions}
        lists, missing = dict[str, Served](), set(users)
        if not (missing and self.lists.is_on):
            return lists
        for pause in _PAUSES_FOR_LISTS:
            await asyncio.sleep(pause)
            lists |= await self.written(partial(self.lists.find, missing))
            # A forgotten user's lists are never logged, so waiting for one would fail the whole batch.
            missing = {
                id_ for id_ in missing - lists.keys() if users[id_] not in self.feed.visitors.forgotten
            }
            if not any(abs(now() - (time_in(list_id) or 0)) < UNSETTLED for list_id in missing):
                return lists
        raise StoreError("A list of this batch is not in the log yet.")

    def champion(self, model: str) -> Loaded:
        """Return the champion of this kind of model, or raise the HTTP error that says why there is none."""
        champions = self.champions
        loaded = champions.loaded.get(model)
        if loaded is None:
            detail = f"{champions.name}-{model} has no champion to answer from. See `temporec models`."
            raise HTTPException(404 if champions.loaded and model not in champions.problems else 503, detail)
        return loaded

    def response(self, model: str, loaded: Loaded, table: Table, began: int, scenario: str = "") -> Response:
        """Return a table as the answer to a request that `began` at this time."""
        rows = self.rows(model, loaded, table, began, scenario)
        body = to_json({"model": loaded.title, "version": version_of(loaded, table), "results": rows})
        return Response(body, media_type="application/json")

    def rows(
        self, model: str, loaded: Loaded, table: Table, began: int, scenario: str = ""
    ) -> list[dict[str, Any]]:
        """Return a table's rows for an answer. If it holds lists, each gets an id and is logged.

        The columns `arm`, `version` and `experiment` say where each row came from. The rows show only `arm`.
        """
        columns = {str(name): column.tolist() for name, column in table.items()}
        for source, count in Counter(columns.get("source", ())).items():
            self.metrics.rows(model, source).inc(count)
        if {"rank", "source"} <= columns.keys():
            if "user" in columns:
                self.feed.hits.note(model, columns["user"], columns["item"], began)
            shared = Served("", "", began, scenario, model, str(loaded.version), "", "", ())
            lists = lists_in(columns, shared)
            self.lists.add(lists)
            columns["list"] = [served.list for served in lists for _ in served.items]
            columns.pop("version", None)
            columns.pop("experiment", None)
        # A comprehension would take half as long again.
        return list(map(dict, map(zip, repeat(columns), zip(*columns.values(), strict=True))))

    async def answer(self, model: str, compute: Callable[[Packaged], Table], scenario: str = "") -> Response:
        """Answer with what `compute` makes of the champion, on a thread."""
        began, loaded = now(), self.champion(model)

        def work() -> Response:
            return self.response(model, loaded, compute(loaded.packaged), began, scenario)

        return await while_wanted(work)


def version_of(champion: Loaded, *tables: Table) -> int:
    """Return the number of the version that made all rows, or else the champion's."""
    made_by = {version for table in tables for version in table.get("version", ())}
    only = made_by.pop() if len(made_by) == 1 else None
    return only if isinstance(only, int) else champion.version
