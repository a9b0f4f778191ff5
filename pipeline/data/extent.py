"""What a log in parts holds, in a few numbers."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.data.parts import PartedLog


class Extent(NamedTuple):
    users: int  # without guests
    guests: int
    items: int
    fields: list[str]  # the optional fields in which some event has a value
    scale: tuple[float, float] | None  # the declared rating scale, or else the one that the ratings span
    declared_scale: tuple[float, float] | None

    @classmethod
    def of(cls, parts: PartedLog) -> "Extent":
        """Go through the parts once."""
        users, items, fields = set[str](), set[str](), set[str]()
        guests, ends, declared = [np.empty(0, np.uint64)], list[float](), None
        for log in parts.logs():
            users.update(log.users.ids[~log.is_guest].tolist())
            items.update(log.items.ids.tolist())
            # There are as many guests as baskets, so a hash stands for each.
            guests.append(pd.util.hash_array(log.users.ids[log.is_guest], categorize=False))
            fields.update(log.optional_columns)
            if log.scale:
                ends, declared = [*ends, *log.scale], declared or log.declared_scale
        scale = declared or ((min(ends), max(ends)) if ends else None)
        names = [name for name in OPTIONAL_FIELDS if name in fields]
        return cls(len(users), len(np.unique(np.concatenate(guests))), len(items), names, scale, declared)
