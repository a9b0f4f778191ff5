"""Finds the id by which a user is assigned to an arm, so that logging in does not change their arm."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from weakref import WeakKeyDictionary

from pipeline.data.clock import now
from pipeline.data.logins import Login, Logins
from pipeline.data.posted.connections import StoreError
from pipeline.serving.feed import Feed
from pipeline.serving.list_log import UNSETTLED, ListLog

_PATIENCE_SECONDS, _PAUSE_SECONDS = 1.0, 10.0
_MOST_ANSWERS = 100_000


class Units:
    """A member who had lists before they first logged in keeps their own id, and any other the anonymous one.

    That depends only on the past, so every process finds the same id. It keeps the answer once the other
    workers have had time to log their lists.
    """

    def __init__(self, feed: Feed, lists: ListLog) -> None:
        self._feed, self._lists = feed, lists
        self._reader = ThreadPoolExecutor(1, "units")
        # An erasure replaces the logins, and so takes the ids in here with it.
        self._answers = WeakKeyDictionary[Logins, dict[tuple[Login, int], bool]]()
        self._paused_until = 0.0

    def of(self, user: str, since: int = 0) -> str:
        """Return the user's id for an assignment that began at this microsecond."""
        logins = self._feed.visitors.logins
        if not logins:
            return user
        unit = logins.member(user, now())
        while True:
            first = next((login for login in logins.logins_of(unit) if login.time >= since), None)
            if first is None or self._was_served_before(first, logins, since):
                return unit
            unit = first.anonymous

    def _was_served_before(self, login: Login, logins: Logins, since: int) -> bool:
        answers, key = self._answers.setdefault(logins, {}), (login._replace(latest=0), since)
        if key in answers:
            return answers[key]
        earlier = (each.anonymous for each in logins.logins_of(login.user) if each.time < since)
        is_settled = now() - login.time > UNSETTLED
        try:
            answer = self._look_up((login.user, *earlier), since, login.time)
        except (StoreError, TimeoutError):
            return False
        if is_settled:
            if len(answers) >= _MOST_ANSWERS:
                answers.clear()  # The log gives the same answers again.
            answers[key] = answer
        return answer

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
