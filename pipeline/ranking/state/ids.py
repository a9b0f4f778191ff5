"""The codes of users and items, which live events and posted items can add to."""

from functools import cached_property

import numpy as np

from pipeline.data.log import UNKNOWN, Array, Vocabulary
from pipeline.kernels.arrays import grown


class Ids(Vocabulary):
    """A log's vocabulary, followed by the ids that came later. A code never changes."""

    def __init__(self, known: Vocabulary) -> None:
        self._known, self._room = known, known.ids
        self.ids = known.ids

    @cached_property
    def _positions(self) -> dict[str, int]:
        return self._known._positions

    @cached_property
    def _floats(self) -> dict[str, str]:
        return self._known._floats

    def encode_rows(self, ids: Array, rows: Array) -> Array:
        """Return the codes of ids[rows]. New ids are numbered as they come, however rows are cut
        into calls.
        """
        codes = self.lookup(ids)
        if not (new := dict.fromkeys(rows[codes[rows] == UNKNOWN].tolist())):
            return np.asarray(codes[rows])
        if self._positions is self._known._positions:
            self._positions = dict(self._positions)
        self._room = grown(self._room, len(self) + len(new))
        for code, at in enumerate(new, len(self)):
            self._room[code], self._positions[ids[at]], codes[at] = ids[at], code, code
        self.ids = self._room[: len(self) + len(new)]
        return np.asarray(codes[rows])
