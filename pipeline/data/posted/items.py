"""Each name's posted changes to the catalogue. Only the newest value of a cell is kept."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from pipeline.data.changes import Change
from pipeline.data.posted.connections import Connections
from pipeline.data.posted.databases import Connection

_CELLS_PER_STATEMENT = 500


class Posted(NamedTuple):
    changes: Sequence[Change]  # the oldest first
    end: int


class ItemStore(Connections):
    """A cell's position is the microsecond of its post, so a restored store gives none out again."""

    def put(self, changes: Sequence[Change]) -> None:
        """All or none. It returns once they are on disk."""
        cells = list({(change.item, change.column): change for change in changes}.values())
        with self._transaction() as database:
            position = self._next_position(database)
            for start in range(0, len(cells), _CELLS_PER_STATEMENT):
                part = cells[start : start + _CELLS_PER_STATEMENT]
                database.run(
                    f"INSERT INTO temporec_items VALUES {','.join(['(?, ?, ?, ?, ?)'] * len(part))}"
                    " ON CONFLICT (name, item_id, field)"
                    " DO UPDATE SET value = excluded.value, position = excluded.position",
                    *(v for at, cell in enumerate(part, position + start) for v in (self.name, *cell, at)),
                )

    def overrule(self, changes: Sequence[Change], until: int) -> None:
        """Give these cells new values, unless they were posted after `until`."""
        if not changes:
            return
        with self._transaction() as database:
            for at, (item, column, value) in enumerate(changes, self._next_position(database)):
                database.run(
                    "UPDATE temporec_items SET value = ?, position = ?"
                    " WHERE name = ? AND item_id = ? AND field = ? AND position <= ?",
                    *(value, at, self.name, item, column, until),
                )

    def read(self, after: int = 0) -> Posted:
        if not self._exists():
            return Posted([], after)
        with self._reading() as database:
            found = database.run(
                "SELECT item_id, field, value, position FROM temporec_items"
                " WHERE name = ? AND position > ? ORDER BY position",
                *(self.name, after),
            )
        return Posted([Change(*row[:3]) for row in found], found[-1][3] if found else after)

    def has_lost(self, posted: Posted) -> bool:
        """Return whether the newest of these changes is gone, as it is after a restore from a backup."""
        if not posted.changes or not self._exists():
            return False
        item, column, _ = posted.changes[-1]
        with self._reading() as database:
            return not database.run(
                "SELECT 1 FROM temporec_items WHERE name = ? AND item_id = ? AND field = ? AND position >= ?",
                *(self.name, item, column, posted.end),
            )

    def _next_position(self, database: Connection) -> int:
        ((last,),) = database.run("SELECT MAX(position) FROM temporec_items WHERE name = ?", self.name)
        return int(max((last or 0) + 1, time.time_ns() // 1000))


def posted_changes(name: str) -> Sequence[Change]:
    with closing(ItemStore(name)) as store:
        return store.read().changes
