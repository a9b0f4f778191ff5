"""Remembers which tracked messages have been stored, so that one that is sent again counts once."""

import hashlib
from collections.abc import Mapping, Sequence

from pipeline.data import clock
from pipeline.data.posted.connections import Connections
from pipeline.data.posted.databases import in_parts, marks_for, run_in_parts
from pipeline.data.units import DAY

_KEPT = 7 * DAY


class MessageStore(Connections):
    """Holds a hash of each message's id and the time given to it, and nothing of its user.

    A message is claimed, then its events are stored, and then it is confirmed. A retry that comes before the
    confirmation gets the time of the first try. Its events are then exact repeats, which the store drops.
    """

    # The number in the name is the format's version. The rows are short-lived, so a new format starts afresh.
    tables = """
    CREATE TABLE IF NOT EXISTS temporec_messages_1 (
        key BYTEA PRIMARY KEY, name TEXT NOT NULL, received BIGINT NOT NULL, time BIGINT
    );
    CREATE INDEX IF NOT EXISTS temporec_messages_1_received ON temporec_messages_1 (name, received)
    """

    def key(self, sender: str, message_id: str) -> bytes:
        """Return the key of a message. Those of different senders never count as repeats of each other."""
        return hashlib.blake2b(f"{(self.name, sender, message_id)!a}".encode(), digest_size=16).digest()

    def claim(self, times: Mapping[bytes, int]) -> dict[bytes, int]:
        """Return those of these messages that are not confirmed, each with the time of its first claim."""
        if not times:
            return {}
        now = clock.now()
        with self._transaction() as database:
            database.run(
                "DELETE FROM temporec_messages_1 WHERE name = ? AND received < ?", self.name, now - _KEPT
            )
            found = run_in_parts(database, "SELECT key, time FROM temporec_messages_1 WHERE key", list(times))
            earlier = dict(found)
            rows = [(key, self.name, now, moment) for key, moment in times.items() if key not in earlier]
            for part in in_parts(rows):
                values = (value for row in part for value in row)
                database.run(f"INSERT INTO temporec_messages_1 VALUES {marks_for(part)}", *values)
        return {key: moment for key, moment in {**times, **earlier}.items() if moment is not None}

    def confirm(self, keys: Sequence[bytes]) -> None:
        """Record that these messages are stored, by clearing their times."""
        if keys:
            with self._transaction() as database:
                run_in_parts(database, "UPDATE temporec_messages_1 SET time = NULL WHERE key", keys)
