"""What the checks need to know of a log, gathered part by part in memory that does not grow with its rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from pipeline.data.id_set import IdSet, id_hashes
from pipeline.data.log import DAY, Array, EventLog
from pipeline.data.parts import Part, PartedLog, joined
from pipeline.data.times import is_placeholder

SAMPLE_EVENTS = 1_000_000


def steady_times(time: Array, events: int | None = None) -> Array:
    """Return the times without the few strays that lie far outside the rest.

    events: the length of the log, if `time` lacks its middle.
    """
    few = min(_strays_allowed(events or len(time)), (len(time) - 1) // 2)
    low, high = time[few], time[-few - 1]
    reach = max((high - low) // 10, DAY)
    return time[np.searchsorted(time, low - reach) : np.searchsorted(time, high + reach, side="right")]


def _strays_allowed(events: int) -> int:
    return max(2, events // 1000)


class Sample:
    """Events picked evenly from the logs that are added. Of one log, or of few events, it keeps all."""

    def __init__(self) -> None:
        self.share = 1.0  # of the events that are kept
        self._logs: list[EventLog] = []
        self._random = np.random.default_rng(0)

    def add(self, log: EventLog) -> None:
        self._logs.append(self._thinned(log, self.share))
        while len(self._logs) > 1 and sum(map(len, self._logs)) > SAMPLE_EVENTS:
            self.share /= 2
            self._logs = [self._thinned(each, 0.5) for each in self._logs]

    def log(self) -> EventLog:
        return joined(self._logs)

    def _thinned(self, log: EventLog, share: float) -> EventLog:
        return log if share == 1 else log.take(np.flatnonzero(self._random.random(len(log)) < share))


class Piece:
    """The events of one part that an outline is about. Several outlines may share the work on them."""

    def __init__(self, log: EventLog, load: Callable[[], EventLog], digest: str | None = None) -> None:
        self.log, self.part = log, replace(Part.of(log), load=load, digest=digest)

    @cached_property
    def users(self) -> Array:
        return id_hashes(self.log.users.ids)

    @cached_property
    def items(self) -> tuple[Array, Array]:
        """The items' hashes, and the time of each one's first event."""
        first = np.full(len(self.log.items), np.iinfo(np.int64).max)
        np.minimum.at(first, self.log.item, self.log.time)
        return id_hashes(self.log.items.ids), first

    @cached_property
    def extremes(self) -> EventLog:
        """The first and the last event, and those with the lowest and the highest rating."""
        rating = self.log.rating
        rated = (
            [] if rating is None or np.isnan(rating).all() else [np.nanargmin(rating), np.nanargmax(rating)]
        )
        return self.log.take(np.unique([0, len(self.log) - 1, *rated]))


class Outline:
    """A log's parts, ids and ends, and a sample of its events. Add all parts before reading from it."""

    def __init__(self, most_events: int, with_ids: bool = True) -> None:
        self.users, self.items = IdSet(), IdSet()  # They stay empty without `with_ids`.
        self.placeholder_times = 0
        self._parts: list[Part] = []
        self._extremes: list[EventLog] = []
        self._sample, self._with_ids = Sample(), with_ids
        self._ends, self._end_length = np.empty(0, np.int64), _strays_allowed(most_events) + 2

    @classmethod
    def of(cls, log: PartedLog, with_ids: bool = True) -> "Outline":
        """Return the outline of a log without its guests."""
        outline = cls(len(log), with_ids)
        for part in log.changed(EventLog.without_guests).parts:
            if len(events := part.load()):
                outline.add(Piece(events, part.load))
        return outline

    def add(self, piece: Piece) -> None:
        """Add the next part in order of time."""
        self._parts.append(piece.part)
        self._sample.add(piece.log)
        self._extremes.append(piece.extremes)
        self.placeholder_times += int(is_placeholder(piece.log.time).sum())
        ends, length = np.concatenate([self._ends, piece.log.time]), self._end_length
        self._ends = np.concatenate([ends[:length], ends[length:][-length:]])
        if self._with_ids:
            self.users.add(piece.users)
            self.items.add(*piece.items)

    @property
    def log(self) -> PartedLog:
        return PartedLog(self._parts)

    def __len__(self) -> int:
        return len(self.log)

    @cached_property
    def sample(self) -> EventLog:
        """The whole of a small log. A large one's sample has its whole range of times and ratings."""
        if self._sample.share == 1:
            return self._sample.log()
        return joined([self._sample.log(), *self._extremes]).ordered()

    @cached_property
    def newest(self) -> EventLog:
        """The whole of a small log, and the last events of a large one."""
        if self._sample.share == 1:
            return self.sample
        logs: list[EventLog] = []
        for part in reversed(self._parts):
            if (room := SAMPLE_EVENTS - sum(map(len, logs))) > 0:
                logs.insert(0, part.load().take(slice(-room, None)))
        return joined(logs)

    def covering(self, time: int) -> EventLog:
        """Return the newest events if they reach back to `time`, and otherwise the sample."""
        return self.newest if self.newest.time[0] < time else self.sample

    @cached_property
    def steady_times(self) -> Array:
        """At least the first two and the last two of the log's times, when strays are left out."""
        return steady_times(self._ends, len(self))

    @property
    def end(self) -> int:
        """The last time that is no stray."""
        return int(self.steady_times[-1])

    def parts_not_in(self, other: "Outline") -> list[Part]:
        """Return the parts that the other log does not have just as they are."""
        digests = {part.digest for part in other.log.parts} - {None}
        return [part for part in self._parts if part.digest not in digests]
