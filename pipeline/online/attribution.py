"""Credits events to the lists that led to them.

Credits are not stored. They follow from the stored events and lists alone, so an event that is sent again or
arrives late is credited once, and as if it had come on time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import NamedTuple

import pandas as pd

from pipeline.config.project import read_project, resolve
from pipeline.config.settings import Settings
from pipeline.data.logins import Logins, Span
from pipeline.data.parts import PartedLog
from pipeline.data.posted.databases import in_parts
from pipeline.data.posted.users import posted_logins
from pipeline.data.units import SECOND
from pipeline.online.events import Event, EventTable, StoredEvents, listed_in
from pipeline.online.exported import unlogged_list
from pipeline.online.outcomes import Outcome, outcome_of
from pipeline.online.served import Search, Served, ServedLists

_POSITIVE = (Outcome.CLICK, Outcome.CONVERSION)
_CREDITED = (*_POSITIVE, Outcome.REFUND)


class Credit(NamedTuple):
    """An event, and the list that it is credited to."""

    list: str
    user: str  # the one whom the list was served to, or else the event's
    item: str
    time: int  # of the event, in microseconds
    event: str
    value: float  # 0 if it has none, and below 0 for a refund
    is_conversion: bool
    is_refund: bool
    # These are empty for a list that the log lacks, such as the site's own.
    scenario: str
    model: str
    version: str
    experiment: str
    arm: str


def credited(
    name: str,
    since: int | None = None,
    settings: Settings | None = None,
    with_refunds: bool = False,
    log: PartedLog | None = None,
) -> pd.DataFrame:
    """Return a row for each positive event from this microsecond on that is credited to a list.

    The columns are the fields of `Credit`. Without `settings`, the project file's hold. `log` is a run's.
    """
    with closing(Attribution(name, settings or resolve(read_project(), {}))) as attribution:
        credits = [each for each in attribution.since(since or 0, log) if with_refunds or not each.is_refund]
    types = {"time": "int64", "value": "float64", "is_conversion": "bool", "is_refund": "bool"}
    table = pd.DataFrame(credits, columns=list(Credit._fields)).astype(types)
    return table.sort_values("time", kind="stable", ignore_index=True)


class Attribution:
    """Credits a name's events. What a member did or was served under an anonymous id counts as theirs."""

    def __init__(self, name: str, settings: Settings) -> None:
        self._name, self.events, self._lists = name, StoredEvents(name), ServedLists(name)
        self._weights, self._window = settings.weights, round(settings.results.window_hours * 3600 * SECOND)

    def since(self, time: int, log: PartedLog | None = None) -> Iterator[Credit]:
        """Yield the credits from this time on of posted events, and of those that only a run's log has."""
        logins, start = posted_logins(self._name), time - self._window
        pruned, logged = EventTable(self.events.pruned_tables(), start), EventTable(listed_in(log), start)
        posted: set[int] = set()
        # In this order, a prune meanwhile cannot make an event count twice.
        for page in chain(pruned.pages(time), self.events.unpruned(time)):
            if logged:
                posted.update(mark for event in page for mark in _marks(event, logins))
            yield from self.of(page, logins, (pruned, logged))
        for page in logged.pages(time):
            new = (event for event in page if posted.isdisjoint(_marks(event, logins)))
            yield from self.of(new, logins, (pruned, logged))

    def of(
        self, events: Iterable[Event], logins: Logins, tables: Sequence[EventTable] = ()
    ) -> Iterator[Credit]:
        """Yield the credits of some events. `tables` have other events that are not in the store."""
        wanted = [event for event in events if self._outcome(event) in _CREDITED]
        # A positive event that names its list needs no other event.
        open_ = (event for event in wanted if not event.list or self._outcome(event) is Outcome.REFUND)
        searches = list({search for event in open_ for search in self._searches(event, logins)})
        others = chain(*(table.find(searches) for table in tables), self.events.find(searches))
        return self._credits(wanted, others, logins)

    def close(self) -> None:
        self.events.close()
        self._lists.close()

    def _outcome(self, event: Event) -> Outcome:
        return outcome_of(event, self._weights)

    def _searches(self, event: Event, logins: Logins) -> list[Search]:
        """Return where to look for what led to an event, under each of its user's ids."""
        # A refund's purchase may be of any age.
        start = 0 if self._outcome(event) is Outcome.REFUND else event.time - self._window
        member = logins.member(event.user, event.time)
        return [
            Search(span.id, event.item, max(start, span.after + 1), min(event.moment, span.until))
            for span in (Span(member), *logins.spans(member))
        ]

    def _credits(self, wanted: Sequence[Event], others: Iterable[Event], logins: Logins) -> Iterator[Credit]:
        """Yield the credits of the `wanted` events. `others` may tell where their items were seen."""
        by_row = {event.row: event for event in wanted}
        by_pair: dict[tuple[str, str], list[Event]] = defaultdict(list)
        for event in ({event.row: event for event in others} | by_row).values():
            by_pair[_pair(event, logins)].append(event)
        for histories in in_parts([sorted(events, key=self._order) for events in by_pair.values()]):
            events = [event for history in histories for event in history]
            latest = self._latest_lists(events, logins)
            lists = self._lists.find(event.list for event in events if event.list)
            lists |= {served.list: served for served in latest.values()}
            for history in histories:
                for event, list_id in self._lists_behind(history, latest):
                    if event.row in by_row:
                        yield self._credit(event, lists.get(list_id) or unlogged_list(list_id))

    def _latest_lists(self, events: Sequence[Event], logins: Logins) -> dict[Event, Served]:
        """Return, for each positive event that names no list, the last in the window that held its item."""
        searches = [
            (event, search)
            for event in events
            if not event.list and self._outcome(event) in _POSITIVE
            for search in self._searches(event, logins)
        ]
        lists = self._lists.latest([search for _, search in searches])
        found = [(event, served) for (event, _), served in zip(searches, lists, strict=True) if served]
        return dict(sorted(found, key=lambda pair: pair[1].time))

    def _order(self, event: Event) -> tuple[int, int, str]:
        """Return a key that sorts by time, and at one time puts an impression first and a refund last."""
        return event.moment, self._outcome(event).value, event.list

    def _lists_behind(self, history: list[Event], latest: dict[Event, Served]) -> Iterator[tuple[Event, str]]:
        """Yield those of a user's events with one item that are credited, each with its list's id."""
        seen: Event | None = None  # the last event that places the item in a list
        bought_from: str | None = None  # the list of the last conversion, or the empty text if it had none
        for event in history:
            outcome, list_id = self._outcome(event), event.list
            if outcome is Outcome.REFUND and bought_from is not None:
                list_id = bought_from
            elif outcome in _POSITIVE and not list_id:
                places = [(each.time, each.list) for each in (seen, latest.get(event)) if each]
                time, list_id = max(places, default=(0, ""))
                list_id = list_id if time >= event.time - self._window else ""
            if event.list and outcome in (Outcome.IMPRESSION, *_POSITIVE):
                seen = event
            if outcome is Outcome.CONVERSION:
                bought_from = list_id
            if list_id and outcome in _CREDITED:
                yield event, list_id

    def _credit(self, event: Event, served: Served) -> Credit:
        outcome, value = self._outcome(event), event.value or 0.0
        version, arm = served.origin_of(event.item)
        return Credit(
            list=served.list,
            user=served.user or event.user,
            item=event.item,
            time=event.time,
            event=event.type,
            value=-abs(value) if outcome is Outcome.REFUND else value,
            is_conversion=outcome is Outcome.CONVERSION,
            is_refund=outcome is Outcome.REFUND,
            scenario=served.scenario,
            model=served.model,
            version=version,
            experiment=served.experiment,
            arm=arm,
        )


def _pair(event: Event, logins: Logins) -> tuple[str, str]:
    return logins.member(event.user, event.time) if logins else event.user, event.item


def _marks(event: Event, logins: Logins) -> list[int]:
    """Return hashes of which an event shares one with a warehouse's copy of it.

    A copy may have other fields, and its time may be cut or rounded to the second.
    """
    pair, seconds = _pair(event, logins), {event.time // SECOND, (event.time + SECOND // 2) // SECOND}
    return [hash((pair, second)) for second in seconds]
