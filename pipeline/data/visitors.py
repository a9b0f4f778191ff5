"""What is known of users apart from their events: their attributes, logins and erasure."""

import sys
from collections.abc import Iterable, Sequence

from pipeline.data import clock
from pipeline.data.attribute_table import NO_ATTRIBUTES
from pipeline.data.attributes import Attributes
from pipeline.data.forgotten import Forgotten
from pipeline.data.ids import without_float
from pipeline.data.logins import Logins
from pipeline.data.user_updates import UserUpdate
from pipeline.data.vocabulary import GUEST


class Visitors:
    """One thread may change this while others read it."""

    def __init__(self) -> None:
        self.logins, self.table = Logins(), NO_ATTRIBUTES
        self.changes = 0  # how often a user's attributes have changed, so that what rests on them can tell
        self._posted: dict[str, Attributes] = {}
        self.forgotten = Forgotten()  # A model may still hold these users, and must not use what it holds.

    @property
    def has_attributes(self) -> bool:
        return bool(self._posted or self.table)

    def unless_forgotten(self, users: list[str]) -> list[str]:
        """Return the ids to look these users up by. In place of a forgotten one is an id without events."""
        if not (forgotten := self.forgotten):
            return users
        return [GUEST if user in forgotten else user for user in users]

    def attributes(self, user: str) -> Attributes:
        """Return a user's attributes, without the blank ones. A posted one stands in place of the table's.

        What is not known of a member is taken from the ids that only they have used.
        """
        found: dict[str, tuple[str, ...]] = {}
        ids = [*(span.id for span in self.logins.spans(user) if span.is_whole), without_float(user)]
        for own in self.unless_forgotten(ids):
            found |= {name: values for name, values in self.table.attributes(own).items() if values}
            found |= self._posted.get(own, {})
        return {name: values for name, values in found.items() if values}

    def update(self, updates: Sequence[UserUpdate]) -> None:
        """Take attributes and logins that no store holds."""
        for user, attributes, anonymous, moment in updates:
            self.set_attributes((user, name, values) for name, values in attributes.items())
            if anonymous:
                self.logins.add(anonymous, user, moment or clock.now())

    def set_attributes(self, cells: Iterable[tuple[str, str, tuple[str, ...]]]) -> None:
        """Give users these values. Each cell has the user, the attribute's name and its values."""
        changed = set()
        for user, name, values in cells:
            self._posted[user] = {**self._posted.get(user, {}), sys.intern(name): values}
            changed.add(user)
        self.changes += len(changed)
