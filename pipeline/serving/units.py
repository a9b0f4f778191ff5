"""Finds the id by which a user is assigned to an arm, so that logging in does not change their arm."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

from pipeline.data.clock import now
from pipeline.data.logins import Login
from pipeline.data.posted.connections import StoreError
from pipeline.serving.feed import Feed
from pipeline.serving.list_log import UNSETTLED, ListLog

_MEMBERS_KEPT = 100_000
_PATIENCE_SECONDS, _PAUSE_SECONDS = 1.0, 10.0


class Units:
    """A member who had lists before they first logged in keeps their own id, and any other the anonymous one.

    That depends only on the past, so every process finds the same id. It keeps the answer once the other
    workers have had time to log their lists.
    """

    def __init__(self, feed: Feed, lists: ListLog) -> None:
        self._feed, self._lists = feed, lists
        self._reader = ThreadPoolExecutor(1, "units")
        self._had_lists = lru_cache(_MEMBERS_KEPT)(self._look_up)
        self._paused_until = 0.0

    def of(self, user: str, since: int = 0) -> str:
        """Return the user's id for an assignment that began at this microsecond."""
        logins = self._feed.visitors.logins
        if not logins:
            return user
        unit = logins.member(user, now())
        while True:
            own = logins.logins_of(unit)
            first = next((login for login in own if login.time >= since), None)
            if first is None or self._was_served_before(first, own, since):
                return unit
            unit = first.anonymous

    def _was_served_before(self, login: Login, own: Sequence[Login], since: int) -> bool:
        ids = login.user, *(earlier.anonymous for earlier in own if earlier.time < since)
        had_lists = self._had_lists if now() - login.time > UNSETTLED else self._look_up
        try:
            return had_lists(ids, since, login.time)
        except (StoreError, TimeoutError):
            return False

    def _look_up(self, users: tuple[str, ...], start: int, stop: int) -> bool:
        """Ask the log on another thread, so that a store that hangs delays few requests, and briefly."""
        if time.monotonic() < self._paused_until:
            raise TimeoutError
        answer: Future[bool] = self._reader.submit(self._lists.has_any, users, start, stop)
        try:
            return answer.result(_PATIENCE_SECONDS)
        except (StoreError, TimeoutError):
            answer.cancel()
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            raise
