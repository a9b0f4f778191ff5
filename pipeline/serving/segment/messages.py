"""Reads one message: whose it is, when it happened, and what there is to store of it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pipeline.config.segment import SegmentSettings
from pipeline.data.attributes import MAX_ATTRIBUTES, Attributes, as_attributes
from pipeline.data.events import as_time, checked_id
from pipeline.data.units import SECOND
from pipeline.data.user_updates import UserUpdate
from pipeline.errors import InputError
from pipeline.ranking.feedback.event_types import Meaning, meaning_of
from pipeline.serving.public import VISITOR, Forbidden, PageRights, page_time
from pipeline.serving.segment.events import Mappings, Record

TYPES = ("track", "identify", "alias", "page", "screen", "group")
# A server's clock that seems off by less than this is right, and the gap is the request's time on its way.
_TRAVEL = 2 * SECOND
_PERSONAL_TRAITS = frozenset(
    ("address", "avatar", "birthday", "description", "email", "firstname", "id", "lastname", "name", "phone")
) | {"username", "website"}
_LONGEST_CONTEXT = 100


class Unidentified(InputError):
    """The message has neither a userId nor an anonymousId."""


@dataclass(frozen=True)
class Envelope:
    """What a request says of all its messages."""

    received: int
    sent_at: Any = None
    context: Any = None
    page: PageRights | None = None  # the caller, unless it holds a secret key


@dataclass
class Message:
    user: str
    time: int
    events: list[Record] = field(default_factory=list)  # without their time
    update: UserUpdate | None = None

    def whole(self, meaning: Meaning) -> Record | None:
        """Return its event that stands for a whole list or order, if it has one with this meaning."""
        wholes = (event for event in self.events if not event["item"])
        return next((event for event in wholes if meaning_of(event["event"]) is meaning), None)


class Reader:
    def __init__(self, settings: SegmentSettings, has_pages: bool) -> None:
        self._mappings, self._traits = Mappings(settings), settings.traits
        # A site's server mostly has its anonymous ids from cookies, so even those could be a member's id.
        self._prefix = VISITOR if has_pages else ""

    def read(self, sent: Record, envelope: Envelope) -> Message | None:
        """Return what there is to store, if anything. Raise InputError or Forbidden for a bad message."""
        kind, page = sent.get("type"), envelope.page
        if kind not in TYPES:
            raise InputError(f"Its `type` must be one of {', '.join(TYPES)}.")
        member, anonymous = _id(sent, "userId"), _id(sent, "previousId" if kind == "alias" else "anonymousId")
        if not (member or anonymous):
            raise Unidentified("It needs a `userId` or an `anonymousId`.")
        anonymous = anonymous and checked_id(self._prefix + anonymous.removeprefix(self._prefix))
        if kind in ("identify", "alias"):
            update = self._update(sent, member, anonymous, page)
            return update and Message(update.user, _time(sent, envelope), update=update)

        name = name_of(sent)
        if kind == "track" and not name:
            raise InputError("A track message needs the `event`'s name.")
        events = self._mappings.events(kind, name, _object(sent.get("properties")))
        if not events:
            return None
        # Anyone can claim a userId. Without that member's token, the events stay the visitor's.
        is_member = member and (page is None or member == page.member or not anonymous)
        user = member if is_member else anonymous
        shared = {"user": user, "context": _context(_object(envelope.context) | _object(sent.get("context")))}
        events = [event | shared for event in events]
        return Message(user, _time(sent, envelope), _allowed(events, user, page) if page else events)

    def _update(
        self, sent: Record, member: str, anonymous: str, page: PageRights | None
    ) -> UserUpdate | None:
        if sent["type"] == "alias" and not (member and anonymous):
            raise InputError("An alias needs a `userId` and a `previousId`.")
        if page and member:
            if member != page.member:
                raise Forbidden("A page may identify a member only with that member's token.")
            page.require_own(anonymous or member)
        # Rules may depend on attributes, such as a paid plan, so a page sets none.
        attributes = {} if page else self._attributes(_object(sent.get("traits")))
        joined = anonymous if member and anonymous != member else ""
        return UserUpdate(member or anonymous, attributes, joined) if attributes or joined else None

    def _attributes(self, traits: Record) -> Attributes:
        """Return the traits to keep. One that can be no attribute, such as a list of objects, is dropped."""
        attributes: dict[str, tuple[str, ...]] = {}
        for name, value in traits.items():
            if self._traits is not None or re.sub("[_ ]", "", name.lower()) not in _PERSONAL_TRAITS:
                with suppress(InputError):
                    attributes |= as_attributes({name: value})
        kept = (pair for pair in attributes.items() if self._traits is None or pair[0] in self._traits)
        return dict(islice(kept, MAX_ATTRIBUTES))


def name_of(sent: Record) -> str:
    """Return the name of a message's event, page or screen, which may be empty."""
    name = sent.get("event" if sent.get("type") == "track" else "name")
    return name.strip() if isinstance(name, str) else ""


def _time(sent: Record, envelope: Envelope) -> int:
    """Return when a message happened, by this server's clock."""
    given, original = sent.get("timestamp"), sent.get("originalTimestamp")
    if not (given or original):
        return envelope.received
    time, sent_at = as_time(given or original), envelope.sent_at or sent.get("sentAt")
    # A message with both times has been forwarded by a service that corrected it.
    if sent_at and not (given and original and given != original):
        with suppress(InputError):  # A `sentAt` that is no time must not cost a whole batch.
            skew = envelope.received - as_time(sent_at)
            time += skew if envelope.page or abs(skew) > _TRAVEL else 0
    return page_time(time, envelope.received) if envelope.page else time


def _allowed(events: list[Record], user: str, page: PageRights) -> list[Record]:
    """Return what a page may post of a message's events, or raise if that is nothing."""
    page.require_own(user)
    page.require_type(events[0]["event"])
    is_whole_list = not events[0]["item"] and meaning_of(events[0]["event"]) is Meaning.IMPRESSION
    known = [event for event in events if is_whole_list or (event["item"] and page.knows(event["item"]))]
    if not known:
        raise Forbidden("It names no known item. Only the site's server can add items.")
    return [{name: value for name, value in event.items() if name in page.event_fields} for event in known]


def _context(context: Record) -> Record | None:
    """Return the little of a message's context that rules can use. The rest would only identify its user."""
    found = {
        "device": _object(context.get("device")).get("type"),
        "country": _object(context.get("location")).get("country"),
        "locale": context.get("locale"),
    }
    return {
        n: text for n, text in found.items() if isinstance(text, str) and len(text) <= _LONGEST_CONTEXT
    } or None


def _id(sent: Record, name: str) -> str:
    try:
        return "" if sent.get(name) is None else checked_id(sent[name])
    except InputError as error:
        raise InputError(f"`{name}`: {error}") from None


def _object(value: Any) -> Record:
    return value if isinstance(value, dict) else {}
