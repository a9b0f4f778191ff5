"""Each name's posted changes to the catalogue. Only the newest value of a cell is kept."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from pipeline.data import clock
from pipeline.data.changes import Change
from pipeline.data.posted.connections import Connections
from pipeline.data.posted.databases import Connection, run_in_parts

_CELLS_PER_STATEMENT = 500


class Posted(NamedTuple):
    changes: Sequence[Change]  # the oldest first
    end: int


class Cell(NamedTuple):
    change: Change
    time: int  # of its post, in microseconds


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

    def clear(self, cells: Sequence[Cell]) -> None:
        """Delete these cells, unless they have been posted again since."""
        if not cells:
            return
        with self._transaction() as database:
            deletion = "DELETE FROM temporec_items WHERE name = ? AND position"
            run_in_parts(database, deletion, [cell.time for cell in cells], self.name)
            database.run(
                "INSERT INTO temporec_items VALUES (?, '', '', '', ?)"
                " ON CONFLICT (name, item_id, field) DO UPDATE SET position = excluded.position",
                *(self._clearings, clock.now()),
            )

    def cleared_at(self) -> int:
        """Return when cells were last cleared, or 0. A reader that finds it changed must read all again."""
        if not self._exists():
            return 0
        with self._reading() as database:
            found = database.run("SELECT position FROM temporec_items WHERE name = ?", self._clearings)
        return int(found[0][0]) if found else 0

    def cells(self, after: int = 0) -> list[Cell]:
        """Return the cells that were posted after a position, the oldest first."""
        if not self._exists():
            return []
        with self._reading() as database:
            found = database.run(
                "SELECT item_id, field, value, position FROM temporec_items"
                " WHERE name = ? AND position > ? ORDER BY position",
                *(self.name, after),
            )
        return [Cell(Change(*row[:3]), row[3]) for row in found]

    def read(self, after: int = 0) -> Posted:
        cells = self.cells(after)
        return Posted([cell.change for cell in cells], cells[-1].time if cells else after)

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

    @property
    def _clearings(self) -> str:
        """The name under which the last clearing's time is kept. No real name has a space."""
        return f"{self.name} cleared"

    def _next_position(self, database: Connection) -> int:
        ((last,),) = database.run("SELECT MAX(position) FROM temporec_items WHERE name = ?", self.name)
        return int(max((last or 0) + 1, clock.now()))


def posted_cells(name: str) -> list[Cell]:
    with closing(ItemStore(name)) as store:
        return store.cells()
