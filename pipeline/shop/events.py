"""Gives a model the posted events that its snapshot lacks."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from pipeline.data.forgotten import Forgotten
from pipeline.data.joined_log import under_members
from pipeline.data.log import SECOND, Array, EventLog
from pipeline.data.place import Place
from pipeline.data.posted.overlap import held_by
from pipeline.data.posted.store import EventStore, Page
from pipeline.migrations.places import completed_place
from pipeline.ranking.feedback import Feedback
from pipeline.recommender.recommender import Recommender

_CLOCK_TOLERANCE = 60 * SECOND


def take_page(model: Recommender, page: Page, forgotten: Forgotten) -> None:
    """Give the model a page's events, less those that its log has and those of forgotten users."""
    if page.positions:
        is_new = ~_is_stored(model.log, page.log)
        if (joined := under_members(page.log, model.visitors.logins)) is not page.log:
            is_new &= ~_is_stored(model.log, joined)  # A run gave them to their members.
        is_new &= ~forgotten.among(page.log.users.ids)[page.log.user]
        if is_new.any():
            log = _with_impressions_on_time(page, model.feedback)
            model.live.add(log if is_new.all() else log.take(is_new), are_stored=True)


def _is_stored(log: EventLog, events: EventLog) -> Array:
    """Tell for each of `events` whether it is in a model's log, or among its earlier events."""
    if log.earlier is None or events.time.min() > log.time[0] + SECOND:
        return held_by(log, events)
    earlier = log.earlier.of_users(events.users.ids.tolist()).ordered()
    return np.asarray(held_by(log, events) | held_by(earlier, events))


def _with_impressions_on_time(page: Page, feedback: Feedback) -> EventLog:
    """Date impressions from the future to when they were received.

    A visitor's clock may be wrong, and an item's click rates decay up to its latest impression.
    """
    log = page.log
    if log.time.max() <= min(page.received) + _CLOCK_TOLERANCE:
        return log
    is_ahead = (log.time - page.received > _CLOCK_TOLERANCE) & feedback.is_impression(log)
    return replace(log, time=np.where(is_ahead, page.received, log.time))


def take_posted_events(name: str, model: Recommender, start: Place | None, created: int) -> None:
    """Give the model all events after `start`. Its version was `created` at that Unix millisecond."""
    with closing(EventStore(name)) as store, model.live.catching_up():
        forgotten = store.forgotten()
        for page in store.pages(completed_place(start, created, store.received_at) or Place()):
            take_page(model, page, forgotten)
