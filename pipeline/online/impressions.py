"""Finds impressions, and expands that of a whole served list into an impression of each of its items."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.data.events import as_events
from pipeline.data.ids import as_id
from pipeline.data.list_ids import time_in
from pipeline.data.log import Array, EventLog
from pipeline.errors import InputError
from pipeline.online.served import Served
from pipeline.ranking.feedback.event_types import Meaning, meaning_of

Record = Mapping[str, Any]
MOST_EVENTS = 100_000


def impressions_in(log: EventLog, weights: Mapping[str, float]) -> Array:
    """Tell for each event whether it only says that its item was shown. `weights` are `event_weights`."""
    if log.event is None:
        return np.zeros(len(log), bool)
    types = log.event.vocabulary.ids
    is_impression = [meaning_of(name) is Meaning.IMPRESSION and not weights.get(name) for name in types]
    return np.asarray(np.array(is_impression, bool)[log.event.codes])


def whole_lists(records: Sequence[Record]) -> dict[int, str]:
    """Return the list's id for each impression that has one and no item, by the impression's index."""
    found = {
        index: as_id(record["list"])
        for index, record in enumerate(records)
        if record.get("item") is None
        and record.get("list") is not None
        and meaning_of(str(record.get("event"))) is Meaning.IMPRESSION
    }
    for index, list_id in found.items():
        if time_in(list_id) is None:
            raise InputError(
                f"events.{index}.item: The list {list_id!r:.60} was not served here, so its items are "
                "unknown. Send an impression for each item."
            )
    return found


def expanded(records: Sequence[Record], ids: Mapping[int, str], lists: Mapping[str, Served]) -> list[Record]:
    """Return the records, with the impressions at the indexes of `ids` replaced by those of their items.

    The impression of a list that is not among `lists` is left out.
    """
    if sum(len(lists[list_id].items) for list_id in ids.values() if list_id in lists) > MOST_EVENTS:
        raise InputError(f"These impressions stand for over {MOST_EVENTS:,} items. Send smaller batches.")
    checked, events = list(records), list[Record]()
    for index, record in enumerate(records):
        if index not in ids:
            events.append(record)
            continue
        served = lists.get(ids[index])
        user = record.get("user")
        if user is None:
            user = served.user if served else "someone"
        checked[index] = whole = {**record, "user": user, "item": "any"}
        events += impressions_of(served, whole) if served else []
    as_events(checked)  # So that a refusal gives a bad event's index in the batch as it was sent.
    return events


def impressions_of(served: Served, whole: Record) -> list[dict[str, Any]]:
    """Return the impression of a whole list as one for each of its items."""
    return [{**whole, "item": item, "position": position} for position, item in enumerate(served.items, 1)]
