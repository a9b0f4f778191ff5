"""Answers requests that arrive together in one call, as most of a list's cost is the call's own."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field

from pipeline.data.log import Array
from pipeline.errors import InputError
from pipeline.kernels.products import FEW

Columns = dict[str, Array]


@dataclass
class _Batch:
    users: list[str] = field(default_factory=list)
    lists: Columns | None = None


class Batches:
    """No request waits for another to come. It is for one event loop."""

    def __init__(self) -> None:
        self._open: dict[Hashable, _Batch] = {}

    async def list_for(self, user: str, options: Hashable, ask: Callable[[list[str]], Columns]) -> Columns:
        """What `ask([user])` gives. Callers with equal `options` must have the same `ask`."""
        batch = self._open.get(options)
        if batch is None or len(batch.users) == FEW:
            batch = self._open[options] = _Batch()
        batch.users.append(user)
        try:
            await asyncio.sleep(0)  # The requests that have already arrived join.
        finally:
            if self._open.get(options) is batch:
                del self._open[options]
        if batch.lists is None and len(batch.users) > 1:
            with suppress(InputError):
                batch.lists = ask(batch.users)
        # A user is missing if their list is empty, their id is spelled otherwise, or another's was refused.
        if batch.lists is None or not (own := batch.lists["user"] == user).any():
            return ask([user])
        return {name: column[own] for name, column in batch.lists.items()}
