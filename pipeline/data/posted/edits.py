"""Each name's edits, with who made them and who undid them. None is ever deleted."""

from typing import NamedTuple

from pipeline.config.edits import Edit
from pipeline.data.clock import now
from pipeline.data.posted.connections import Connections

_COLUMNS = "time, editor, undone, undone_by, item_id, action, amount, scenario, until"
_IN_FORCE = "undone IS NULL AND until > ?"


class Recorded(NamedTuple):
    time: int  # the microsecond at which it was made, which is also its id
    editor: str
    undone: int | None
    undone_by: str
    edit: Edit


class EditStore(Connections):
    # The number in the name is the format's version.
    tables = """
    CREATE TABLE IF NOT EXISTS temporec_edits_1 (
        name TEXT NOT NULL, time BIGINT NOT NULL, editor TEXT NOT NULL, undone BIGINT,
        undone_by TEXT NOT NULL, item_id TEXT NOT NULL, action TEXT NOT NULL, amount INTEGER NOT NULL,
        scenario TEXT NOT NULL, until BIGINT NOT NULL, PRIMARY KEY (name, time)
    )
    """

    def add(self, edit: Edit, editor: str) -> int:
        """Store an edit and return its id. A form that is sent twice makes one edit."""
        with self._transaction() as database:
            last = database.run(
                f"SELECT {_COLUMNS} FROM temporec_edits_1 WHERE name = ? ORDER BY time DESC LIMIT 1",
                self.name,
            )
            if last and last[0][1:] == (editor, None, "", *edit):
                return int(last[0][0])
            time = max(now(), last[0][0] + 1 if last else 0)
            database.run(
                f"INSERT INTO temporec_edits_1 (name, {_COLUMNS}) VALUES (?, ?, ?, NULL, '', ?, ?, ?, ?, ?)",
                *(self.name, time, editor, *edit),
            )
        return time

    def undo(self, time: int, editor: str) -> None:
        """End the edit with this id, unless it has ended already."""
        with self._transaction() as database:
            database.run(
                "UPDATE temporec_edits_1 SET undone = ?, undone_by = ?"
                f" WHERE name = ? AND time = ? AND {_IN_FORCE}",
                *(now(), editor, self.name, time, now()),
            )

    def in_force(self) -> list[Recorded]:
        """Return the edits that hold now, the oldest first."""
        return self._select(f"{_IN_FORCE} ORDER BY time", now())

    def ended(self, most: int, item: str | None = None) -> list[Recorded]:
        """Return the edits that have expired or were undone, the last to end first."""
        of_item, values = ("", ()) if item is None else ("item_id = ? AND", (item,))
        return self._select(
            f"{of_item} NOT ({_IN_FORCE}) ORDER BY COALESCE(undone, until) DESC LIMIT ?", *values, now(), most
        )

    def _select(self, condition: str, *values: object) -> list[Recorded]:
        query = f"SELECT {_COLUMNS} FROM temporec_edits_1 WHERE name = ? AND {condition}"
        rows = self._query(query, self.name, *values)
        return [Recorded._make((*row[:4], Edit(*row[4:]))) for row in rows]
