"""What a web page may ask for and post. Whatever is not named here is closed to it."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException

from pipeline.config.browser import BrowserSettings
from pipeline.data.events import as_time
from pipeline.data.ids import as_id, tidy
from pipeline.data.log import DAY
from pipeline.errors import InputError
from pipeline.online.impressions import whole_lists
from pipeline.online.served import Served
from pipeline.serving.service import Service, now

# No member's id may start so. The rest is all that protects a visitor's history, so it must be hard to guess.
VISITOR = "visitor:"
_VISITOR_ID = re.compile(rf"{VISITOR}[A-Za-z0-9_-]{{16,100}}")
MAX_PAGE_BYTES = 64_000
_MOST_LISTS = 20  # that one request may ask for, or report as a whole

# `where` and `max_per` would let anyone probe the catalogue's columns. `explain` and `at` tell of a history.
_LISTING = ("model", "n", "scenario", "context", "allow", "deny", "basket")
_LISTS = (*_LISTING, "items", "item", "horizon", "repeats", "variety", "reasons")
OPTIONS = {
    ("GET", "/recommend"): ("user", *_LISTS),
    ("POST", "/recommend"): ("users", *_LISTS),
    ("POST", "/page"): ("user", "scenarios", "item", "context", "basket", "deny", "model", "reasons"),
    ("POST", "/similar"): (*_LISTING, "items", "kind"),
    ("POST", "/events"): ("events",),
}
_EVENT_FIELDS = ("user", "item", "timestamp", "event", "list", "position", "context")


class Forbidden(HTTPException):
    def __init__(self, detail: str) -> None:
        super().__init__(403, detail)


class PageRights:
    """The rights of one caller who holds the publishable key, or the signed token of `member`."""

    def __init__(self, service: Service, settings: BrowserSettings, member: str | None) -> None:
        self.service, self._settings, self.member = service, settings, member and tidy(member)
        self.event_fields = (*_EVENT_FIELDS, *settings.event_fields)

    async def checked_body(self, path: str, body: Any) -> dict[str, Any]:
        """Return the body of a POST as its route should get it, or raise if a page may not send it."""
        if not isinstance(body, dict):
            raise InputError("The body must be a JSON object.")
        _require_among(body, OPTIONS["POST", path], "option")
        if path == "/events":
            events = [self._checked_event(event) for event in _as_list(body.get("events"))]
            if sum("item" not in event for event in events) > _MOST_LISTS:
                raise Forbidden(f"A page may report {_MOST_LISTS} whole lists at once.")
            await self._check_whole_lists(events)
            return body | {"events": events} if events else body
        if path == "/similar":
            if len(_as_list(body.get("items"))) > _MOST_LISTS:
                raise Forbidden(f"A page may ask about {_MOST_LISTS} items at once.")
        else:
            self._check_lists(_as_list(body.get("users", body.get("user"))), _as_list(body.get("items")))
        return body

    def check_query(self, path: str, query: QueryParams) -> None:
        """Raise if a page may not send this query string."""
        _require_among(query, OPTIONS["GET", path], "option")
        items = [item for text in query.getlist("items") for item in text.split(",") if item]
        self._check_lists(query.getlist("user"), items)

    def require_own(self, user: Any) -> None:
        """Raise unless the caller may read and write as this user."""
        if self.member and as_id(user) == self.member:
            return
        if not (isinstance(user, str) and _VISITOR_ID.fullmatch(user)):
            raise Forbidden(
                f"A page may name a visitor, as `{VISITOR}` and 16 to 100 random letters, digits, _ or -. "
                "To name a member it must send that member's token."
            )
        # After a login the visitor's events count for the member, and others may use the same browser.
        if self.service.feed.visitors.logins.members_from(user) - {self.member}:
            raise Forbidden("A member has logged in as this visitor. Send their token, or make a new id.")

    def require_own_list(self, served: Served, user: str) -> None:
        """Raise if a list is another person's. Its items would show in what this user is then offered."""
        own = self.service.feed.visitors.logins.same_people([user, self.member or user])
        if served.user and served.user not in own:
            raise Forbidden("A page may report a whole list only for the user whom it was served to.")

    def require_type(self, event_type: Any) -> None:
        if event_type is not None and tidy(str(event_type)).lower() not in self._settings.event_types:
            raise Forbidden(f"The event type {event_type!r:.60} is not in browser.event_types.")

    def knows(self, item: Any) -> bool:
        """Return whether a page may name this item. An invented one could otherwise get into lists."""
        models = [each.packaged.model for each in list(self.service.champions.loaded.values())]
        # Before the first champion no item is known, and posted events may be all there is to train on.
        return not models or any(as_id(item, model.items) in model.items for model in models)

    def require_known(self, item: Any) -> None:
        if not self.knows(item):
            raise Forbidden(f"The item {item!r:.60} is unknown. Only the site's server can add items.")

    async def _check_whole_lists(self, events: list[dict[str, Any]]) -> None:
        """Raise unless the page may report each whole list among these checked events."""
        ids = whole_lists(events)
        lists = await self.service.served_lists([events[index] for index in ids])
        for index, list_id in ids.items():
            if list_id in lists:
                self.require_own_list(lists[list_id], as_id(events[index]["user"]))

    def _check_lists(self, users: list[Any], items: list[Any]) -> None:
        if len(users) > 1:
            raise Forbidden("A page may ask for one user's lists.")
        for user in users:
            self.require_own(user)
        for item in items:
            self.require_known(item)

    def _checked_event(self, event: Any) -> dict[str, Any]:
        if not isinstance(event, dict):
            raise InputError("An event must be an object with user and item.")
        given = {name: value for name, value in event.items() if value is not None}
        _require_among(given, self.event_fields, "event field")
        self.require_own(given.get("user", ""))
        self.require_type(given.get("event"))
        if "item" in given:
            self.require_known(given["item"])
        received = now()
        return given | {"timestamp": page_time(as_time(given.get("timestamp", received)), received)}


def page_time(time: int, received: int) -> int:
    """Return the time of a page's event, which cannot be later than its arrival, or raise if it is old."""
    if time < received - DAY:
        raise Forbidden("A page may not post an event that is over a day old.")
    return min(time, received)


def _require_among(given: Mapping[str, Any], allowed: Collection[str], what: str) -> None:
    if closed := [name for name in given if name not in allowed]:
        raise Forbidden(f"A page may not send the {what} {closed[0]!r:.60}, but only {', '.join(allowed)}.")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
