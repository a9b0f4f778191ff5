"""What is known of users apart from their events: their attributes and their logins."""

import time
from collections.abc import Iterable, Sequence

from pipeline.data.attributes import Attributes
from pipeline.data.ids import without_float
from pipeline.data.logins import Logins
from pipeline.data.user_updates import UserUpdate


class Visitors:
    """One thread may change this while others read it."""

    def __init__(self) -> None:
        self.logins = Logins()
        self._posted: dict[str, Attributes] = {}

    def attributes(self, user: str) -> Attributes:
        """Return a user's attributes, without the blank ones."""
        return {name: values for name, values in self._posted.get(without_float(user), {}).items() if values}

    def update(self, updates: Sequence[UserUpdate]) -> None:
        """Take attributes and logins that no store holds."""
        for user, attributes, anonymous, moment in updates:
            self.set_attributes((user, name, values) for name, values in attributes.items())
            if anonymous:
                self.logins.add(anonymous, user, moment or time.time_ns() // 1000)

    def set_attributes(self, cells: Iterable[tuple[str, str, tuple[str, ...]]]) -> None:
        """Give users these values. Each cell has the user, the attribute's name and its values."""
        for user, name, values in cells:
            self._posted[user] = {**self._posted.get(user, {}), name: values}
