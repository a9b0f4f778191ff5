"""A log of any size, as stretches of time that each fit in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.data.log import Coded, Column, EventLog, Vocabulary

PART_EVENTS = 2_000_000


@dataclass(frozen=True)
class Part:
    """All of a log's events from the time `first` to the time `last`. There is at least one."""

    events: int
    first: int
    last: int
    load: Callable[[], EventLog]
    digest: str | None = None  # Only a snapshot's parts have one. Parts with the same one are equal.

    @classmethod
    def of(cls, log: EventLog) -> "Part":
        return cls(len(log), int(log.time[0]), int(log.time[-1]), lambda: log)


@dataclass(frozen=True)
class PartedLog:
    """Parts in order of time. No two share a timestamp, so no two share an event."""

    parts: Sequence[Part]

    @classmethod
    def of(cls, log: EventLog) -> "PartedLog":
        """Return a log that is in memory as one part, or as none if it is empty."""
        return cls([Part.of(log)] if len(log) else [])

    def __len__(self) -> int:
        return sum(part.events for part in self.parts)

    def logs(self) -> Iterator[EventLog]:
        """Load one part after another, the oldest first."""
        return (part.load() for part in self.parts)

    def whole(self) -> EventLog:
        """Load all events at once."""
        return joined(self.logs())

    def until(self, time: int) -> "PartedLog":
        """Return the events at or before `time`."""
        earlier = (part for part in self.parts if part.first <= time)
        return PartedLog(
            [part if part.last <= time else Part.of(part.load().until(time)) for part in earlier]
        )

    def after(self, time: int) -> "PartedLog":
        """Return the events after `time`."""
        later = (part for part in self.parts if part.last > time)
        return PartedLog(
            [part if part.first > time else Part.of(part.load().between(time, part.last)) for part in later]
        )

    def since(self, time: int) -> EventLog:
        """Load the events at or after `time`."""
        return self.after(time - 1).whole()

    def changed(self, change: Callable[[EventLog], EventLog]) -> "PartedLog":
        """Return the log with a change that is made to each part as it is loaded. Counts and digests stay."""

        def load(part: Part) -> Callable[[], EventLog]:
            return lambda: change(part.load())

        return PartedLog([replace(part, load=load(part)) for part in self.parts])

    def events_between(self, after: int, until: int) -> int:
        """Count the events after one time and up to another. Only a part that lies across one is loaded."""
        count = 0
        for part in self.parts:
            if after < part.first and part.last <= until:
                count += part.events
            elif after < min(part.last, until) and part.first <= until:
                count += int(np.diff(np.searchsorted(part.load().time, [after, until], side="right"))[0])
        return count


def joined(logs: Iterable[EventLog]) -> EventLog:
    """Return one log with the rows of all, in the order given. It has the first catalogue and scale."""
    logs = [log for log in logs if len(log)]
    if len(logs) <= 1:
        return logs[0] if logs else EventLog.from_lists([], [], [], {})
    fields = {name: _joined_field(name, logs) for name in {name for log in logs for name in log.fields}}
    users, user = _joined_texts([Coded(log.users, log.user) for log in logs])
    items, item = _joined_texts([Coded(log.items, log.item) for log in logs])
    scale = next((log.declared_scale for log in logs if log.declared_scale and "rating" in fields), None)
    time = np.concatenate([log.time for log in logs])
    return EventLog(users, items, user, item, time, fields, scale, catalogue=logs[0].catalogue)


def with_fields(log: EventLog, names: Iterable[str]) -> EventLog:
    """Return a part with a blank column for each of these fields that it lacks."""
    blank = {name: _joined_field(name, [log]) for name in names if name not in log.fields}
    return replace(log, fields={**log.fields, **blank})


def _joined_field(name: str, logs: list[EventLog]) -> Column:
    """Return one column with the field's values in all the logs. It is blank where a log lacks the field."""
    if OPTIONAL_FIELDS[name].is_text:
        blank = Vocabulary([""])
        return _joined_texts([log.texts(name) or Coded(blank, np.zeros(len(log), np.int32)) for log in logs])
    parts = [(log.numbers(name), len(log)) for log in logs]
    return np.concatenate([np.full(count, np.nan) if part is None else part for part, count in parts])


def _joined_texts(parts: list[Coded]) -> Coded:
    merged = Coded.of(np.concatenate([part.vocabulary.ids for part in parts]))
    starts = np.cumsum([0, *(len(part.vocabulary) for part in parts)])
    codes = [merged.codes[start + part.codes] for start, part in zip(starts, parts, strict=False)]
    return Coded(merged.vocabulary, np.concatenate(codes))
