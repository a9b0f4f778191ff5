"""Keeps a process up to date with a name's user attributes and logins."""

import threading

from pipeline.data.logins import Logins
from pipeline.data.posted.users import Revision, UserStore
from pipeline.data.visitors import Visitors


class FollowedVisitors(Visitors):
    """All models of a process share one."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name, self._revision, self._lock = name, Revision(), threading.Lock()

    def follow_posts(self, store: UserStore) -> None:
        """Take the attributes and logins that were posted or erased since the last call."""
        with self._lock:
            news = store.read(self._revision)
            if news.starts_over:
                fresh = Visitors()
                fresh.set_attributes(news.attributes)
                self._posted, self.logins = fresh._posted, Logins(news.logins)
            else:
                self.set_attributes(news.attributes)
                for login in news.logins:
                    self.logins.take(login)
            self._revision = news.revision
