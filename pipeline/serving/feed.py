"""Takes posted events and items into the store, and from there to every model in memory."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pipeline.data.array_file import Contents
from pipeline.data.changes import Change
from pipeline.data.forgotten import Forgotten
from pipeline.data.log import EventLog
from pipeline.data.place import Place
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.items import ItemStore
from pipeline.data.posted.messages import MessageStore
from pipeline.data.posted.store import Added, EventStore, Page
from pipeline.data.posted.users import UserStore
from pipeline.data.secrets import scrub
from pipeline.data.user_updates import UserUpdate
from pipeline.recommender.recommender import Recommender
from pipeline.serving.hits import Hits
from pipeline.serving.problems import Problems
from pipeline.shop.events import take_page
from pipeline.shop.following import Following
from pipeline.shop.visitors import FollowedVisitors
from pipeline.store import Store

# A list waits while a model takes a page, so pages are short.
_PAGE = 500
_PAGE_BEFORE_ANSWERING = 20_000
PATIENCE_SECONDS = 5.0


@dataclass
class _Follower:
    model: Recommender
    place: Place
    forgotten: Forgotten  # Their events are deleted only after they are on the list.
    shop: Following
    is_outdated: bool = False  # whether the store has lost events that it took, or it failed to take some

    def take(self, page: Page) -> None:
        take_page(self.model, page, self.forgotten)
        if page.head.identity:  # A store that is missing or empty may be in the middle of a restore.
            self.place = page.end


class Feed:
    """Gives each model the stored events that its snapshot lacks, in the store's order.

    A model's answers therefore depend only on its version and the store, and not on when it was loaded.
    """

    def __init__(self, name: str) -> None:
        self.store, self.items, self.hits = EventStore(name), ItemStore(name), Hits()
        self.users, self.visitors = UserStore(name), FollowedVisitors(name)
        self.messages = MessageStore(name)
        self._followers: dict[str, _Follower] = {}
        self._lock, self._problems = threading.Lock(), Problems("Events fail at %s: %s")
        self._head: Place | None = None
        self._judged = Place()  # how far `hits` has come
        self._checked: Place | None = None
        self._level_at = time.monotonic()
        self._checking_since: float | None = None

    def post(self, events: EventLog) -> int:
        """Store events, and return how many were new once they are on disk and in every model here."""
        with self._noting("writing"):
            added = self.store.add(events)
        if not added:
            self.follow()
            return 0
        self._problems.clear("writing", "checking")
        self.follow(added if len(added.page.rows) <= _PAGE else None)
        return len(added.page.rows)

    def post_items(self, changes: Sequence[Change]) -> None:
        """Store changes to items, and return once they are on disk. `follow_items` must follow."""
        with self._noting("writing"):
            self.items.put(changes)
        self._problems.clear("writing", "checking")

    def post_users(self, updates: Sequence[UserUpdate]) -> None:
        """Store attributes and logins, and return once they are on disk and count here."""
        with self._noting("writing"):
            self.users.put(updates)
        self._problems.clear("writing", "checking")
        self.follow_users()

    def follow_users(self) -> None:
        with self._noting("reading"):
            self.visitors.follow_posts(self.users)

    def follow_attributes(self) -> None:
        """Take the table of attributes that a run has stored, and let every model learn from what is new."""
        self._follow_table()
        self.learn_attributes()

    def learn_attributes(self) -> None:
        for follower in self._followers.copy().values():
            follower.model.newcomers.keep_current(self.visitors)

    def follow_items(self) -> None:
        with self._lock:
            followers = list(self._followers.values())
        with self._noting("reading"):
            for follower in followers:
                follower.shop.follow_posts(self.items)

    def follow(self, added: Added | None = None) -> None:
        """Bring every model up to where the store's events end now, or to the end of those just `added`."""
        with self._noting("reading"):
            head = self._head = added.page.head if added else self.store.head()
            while self._advance(head, added):
                pass
        self._problems.clear("reading")

    def poll(self) -> None:
        """Take the events, users and items that other processes have stored."""
        with suppress(StoreError):
            self.follow()
            self.follow_users()
            self.follow_items()

    def join(
        self,
        kind: str,
        model: Recommender,
        start: Place | None,
        forgotten: Forgotten,
        shop: Following,
        swap: Callable[[], None],
    ) -> None:
        """Catch `model` up from `start`, and call `swap` before any further event is taken."""
        follower = _Follower(model, start or Place(), forgotten, shop)
        model.visitors = self.visitors
        self._follow_table()
        try:
            self.visitors.follow_posts(self.users)
            model.newcomers.keep_current(self.visitors)
            with model.live.catching_up():
                self._catch_up(follower, _PAGE_BEFORE_ANSWERING)
            self._catch_up(follower)
        except StoreError:
            if kind in self._followers:
                raise
            # Lists that lack the newest events are better than none. They follow once the store is back.
            with self._lock:
                self._followers[kind] = follower
                swap()
            return
        with self._lock:
            self._catch_up(follower)
            self._followers[kind] = follower
            self._problems.clear(f"updating {kind}")
            swap()

    def leave(self, kind: str) -> None:
        """Stop giving events to this kind's model."""
        with self._lock:
            del self._followers[kind]

    def place_of(self, kind: str, model: Recommender) -> Place | None:
        """Return how far a model has come, or None if it has been replaced or must be."""
        follower = self._followers.get(kind)
        return follower.place if follower and follower.model is model and not follower.is_outdated else None

    def saved(self, kind: str, model: Recommender) -> tuple[Contents, Place] | None:
        """Return the arrays of a model's checkpoint and the place that they stand for, if it has one."""
        with self._lock:
            place = self.place_of(kind, model)
            return (model.live.saved(), place) if place else None

    def check(self) -> None:
        """Find out whether a post could be stored, unless one just was."""
        has_failed = "writing" in self._problems
        moved, self._checked = self._checked not in (None, self._head), self._head
        self._checking_since = time.monotonic()
        try:
            if has_failed or not moved:
                self.store.check(room=has_failed)
            self._problems.clear("checking", *["writing"] * has_failed)
        except StoreError as error:
            self._problems.note("checking", str(error))
        finally:
            self._checking_since = None

    @property
    def problem(self) -> str | None:
        since = self._checking_since
        if since is not None and time.monotonic() - since > PATIENCE_SECONDS:
            return f"The event store {self.store.label} does not answer."
        return next(iter(self._problems.copy().values()), None)

    @property
    def outdated(self) -> set[str]:
        """The models that must be loaded again, because they may no longer agree with the store."""
        return {kind for kind, follower in self._followers.copy().items() if follower.is_outdated}

    @property
    def lag(self) -> int:
        """The events that the store had at the last look, and that some model has not taken."""
        head = self._head or Place()
        places = [follower.place.position for follower in list(self._followers.values())]
        return max(head.position - min(places, default=head.position), 0)

    @property
    def lag_seconds(self) -> float:
        """The time since every model was last seen to have all of the store's events."""
        return time.monotonic() - self._level_at

    @contextmanager
    def _noting(self, part: str) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._problems.note(part, str(error))
            raise

    def _follow_table(self) -> None:
        try:
            self.visitors.follow_table()
        except Exception as error:  # The last good table stays.
            self._problems.note("users", scrub(str(error), Store().url))
        else:
            self._problems.clear("users")

    def _catch_up(self, follower: _Follower, size: int = _PAGE) -> None:
        follower.shop.follow_posts(self.items)
        while True:
            follower.take(page := self.store.read(follower.place, size))
            if page.end == page.head:
                return

    def _advance(self, head: Place, added: Added | None) -> bool:
        """Give a page to each model that is short of `head`, and return whether one still is."""
        pages, taken = {added.after: added.page} if added else {}, []

        def page_after(place: Place) -> Page:
            if place not in pages:
                pages[place] = self.store.read(place, _PAGE)
            return pages[place]

        with self._lock:
            if self.hits.is_idle:
                self._judged = head
            elif self._judged != head:
                self.hits.judge(page := page_after(self._judged))
                self._judged = page.end
                taken.append(page)
            behind = {kind: each for kind, each in self._followers.items() if each.place != head}
            is_level = True
            for kind, follower in behind.items():
                page = page_after(follower.place)
                follower.is_outdated |= page.starts_over and bool(page.head.identity)
                try:
                    follower.take(page)
                except Exception as error:
                    # The events are safe, and the other models go on. This one may hold some without having
                    # counted them, and would pass over those as repeats when it is offered the page again.
                    follower.is_outdated = True
                    self._problems.note(f"updating {kind}", f"{kind} cannot take events: {error}")
                    is_level = False
                else:
                    self._problems.clear(f"updating {kind}")
                    taken.append(page)
        if any(page.end.position < min(head.position, page.head.position) for page in taken):
            return True
        if is_level:
            self._level_at = time.monotonic()
        return False
