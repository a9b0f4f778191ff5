"""The users who must be left out, as keyed hashes of their ids."""

import hashlib
import re
import secrets
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline.data.ids import tidy, without_float
from pipeline.data.log import Array, EventLog

# Examples cut a long id to one of these lengths.
_QUOTED, _QUOTED_IN_ROWS = 60, 200
_SEPARATORS = re.compile(r"""::|[,;|\t"'\[\]{}]""")


@dataclass(frozen=True)
class Forgotten:
    key: str = field(default_factory=lambda: secrets.token_hex(32), repr=False)
    hashes: frozenset[str] = frozenset()

    def __len__(self) -> int:
        """It only grows, so its length tells one state of a list from another."""
        return len(self.hashes)

    def __contains__(self, user: str) -> bool:
        """Under any spelling: 12.0 is 12."""
        return self._hash(user) in self.hashes

    def adding(self, users: list[str]) -> "Forgotten":
        starts = (self._hash(user[:_QUOTED], b"start") for user in users if len(user) > _QUOTED)
        return replace(self, hashes=self.hashes.union(map(self._hash, users), starts))

    def is_quoted(self, text: str) -> bool:
        """Return whether `text` is an id of the list, or one that an example has cut short."""
        may_be_cut = len(text) in (_QUOTED, _QUOTED_IN_ROWS)
        return text in self or (may_be_cut and self._hash(text[:_QUOTED], b"start") in self.hashes)

    def may_be_in(self, row: str) -> bool:
        """Return whether any part of a row that could not be cut into cells is an id of the list."""
        parts = (row, *_SEPARATORS.split(row), *row.split())
        return any(self.is_quoted(part) for part in parts if part)

    def among(self, users: Array | list[str]) -> Array:
        return np.array([user in self for user in users], bool) if self else np.zeros(len(users), bool)

    def known_to(self, *logs: EventLog) -> list[str]:
        """Their ids, as these logs spell them."""
        users = (user for log in logs if self for user in log.all_users() if user in self)
        return list(dict.fromkeys(users))

    def left_out_of(self, log: EventLog) -> EventLog:
        """`log` itself if it has none of them."""
        gone = self.among(log.users.ids)
        return log.take(~gone[log.user]) if gone.any() else log

    def _hash(self, user: str, purpose: bytes = b"") -> str:
        text = without_float(tidy(user)).encode(errors="replace")
        return hashlib.blake2b(text, key=self.key.encode(), person=purpose, digest_size=16).hexdigest()
