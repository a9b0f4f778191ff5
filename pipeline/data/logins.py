"""Logins, each of which joins an anonymous id to a member, and whose events are whose as a result.

While only one member has logged in from an anonymous id, all of its events are that member's. Once a second
has, the device is shared. The first member then keeps what was done up to their last login, each later
login gets only the half hour before it, and all else stays anonymous.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from pipeline.data.ids import without_float
from pipeline.data.units import SECOND

_ALWAYS = 2**62
_BEFORE_A_SHARED_LOGIN = 30 * 60 * SECOND


class Login(NamedTuple):
    """One member's logins from one anonymous id, with no other member's between them."""

    anonymous: str
    user: str
    time: int  # of the first, in microseconds
    latest: int


class Span(NamedTuple):
    """The events that were recorded under an id after one time, and up to another."""

    id: str
    after: int = -_ALWAYS
    until: int = _ALWAYS

    @property
    def is_whole(self) -> bool:
        return self == Span(self.id)


class Logins:
    """Ids are held as `without_float` spells them. One thread may change this while others read it."""

    def __init__(self, logins: Iterable[Login] = ()) -> None:
        self._from: dict[str, tuple[Login, ...]] = {}  # by anonymous id, the oldest first
        self._to: dict[str, tuple[str, ...]] = {}  # each member's anonymous ids
        for login in logins:
            self.take(login)

    def __len__(self) -> int:
        return len(self._from)

    def __iter__(self) -> Iterator[Login]:
        return (login for logins in self._from.copy().values() for login in logins)

    def take(self, login: Login) -> None:
        """Hold a login that `add` returned, in place of an earlier state of it."""
        others = (held for held in self._from.get(login.anonymous, ()) if held.time != login.time)
        self._from[login.anonymous] = tuple(sorted([*others, login], key=lambda each: each.time))
        if login.anonymous not in (known := self._to.get(login.user, ())):
            self._to[login.user] = (*known, login.anonymous)

    def add(self, anonymous: str, user: str, time: int) -> Login | None:
        """Record a login, and return what has to be stored of it.

        That is nothing for a repeat with the same time, or if `user` was itself joined to `anonymous`.
        """
        anonymous, user = without_float(anonymous), without_float(user)
        earlier = self._from.get(anonymous, ())
        if anonymous in self._reached(user) or any(e.user == user and time <= e.latest for e in earlier):
            return None
        if earlier and earlier[-1].user == user:
            login = earlier[-1]._replace(latest=time)
        else:
            time = max(time, earlier[-1].latest + 1) if earlier else time
            login = Login(anonymous, user, time, time)
        self.take(login)
        return login

    def member(self, user: str, time: int) -> str:
        """Return whose an event is that was recorded under this id at this time. It may be the id itself."""
        while True:
            claims = self._claims(without_float(user))
            owner = next((member for member, span in claims if span.after < time <= span.until), None)
            if owner is None:
                return user
            user = owner

    def members_from(self, anonymous: str) -> set[str]:
        """Return everyone who has logged in from this id."""
        return {login.user for login in self._from.get(without_float(anonymous), ())}

    def only_member(self, user: str) -> str | None:
        """Return whose all the events under this id are, or None if they were made on a shared device."""
        while logins := self._from.get(without_float(user)):
            if len(logins) > 1:
                return None
            user = logins[0].user
        return user

    def spans(self, user: str) -> list[Span]:
        """Return the events under other ids that count for this user."""
        found = [Span(without_float(user))]
        for outer in found:  # It grows, as a member may itself have been joined to another.
            for anonymous in self._to.get(outer.id, ()):
                for member, span in self._claims(anonymous):
                    after, until = max(span.after, outer.after), min(span.until, outer.until)
                    if member == outer.id and after < until:
                        found.append(Span(anonymous, after, until))
        return found[1:]

    def logins_of(self, user: str) -> list[Login]:
        """Return this member's first login from each anonymous id, the oldest first.

        An id from which another member had logged in before does not count.
        """
        own = without_float(user)
        firsts = [first for id_ in self._to.get(own, ()) if (first := self._from[id_][0]).user == own]
        return sorted(firsts, key=lambda login: (login.time, login.anonymous))

    def same_people(self, users: Iterable[str]) -> list[str]:
        """Return these ids, and after them all others that their people have used.

        A shared device is among the ids of each of its members, but leads to none of them.
        """
        given = list(users)
        found = dict.fromkeys(map(without_float, given))
        waiting = list(found)
        while waiting:
            user = waiting.pop()
            logins = self._from.get(user, ())
            linked = (*self._to.get(user, ()), *([logins[0].user] if len(logins) == 1 else []))
            waiting += [other for other in linked if other not in found]
            found |= dict.fromkeys(linked)
        return list(dict.fromkeys([*given, *found]))

    def _claims(self, anonymous: str) -> list[tuple[str, Span]]:
        """Return each member who logged in from this id, with those of its events that are theirs."""
        logins = self._from.get(anonymous, ())
        if len(logins) < 2:
            return [(login.user, Span(anonymous)) for login in logins]
        claims = [(logins[0].user, Span(anonymous, until=logins[0].latest))]
        for before, login in pairwise(logins):
            after = max(before.latest, login.time - _BEFORE_A_SHARED_LOGIN)
            claims.append((login.user, Span(anonymous, after, login.latest)))
        return claims

    def _reached(self, user: str) -> set[str]:
        """Return this id, and every one that it was joined to, directly or through others."""
        found, waiting = {user}, [user]
        while waiting:
            members = {login.user for login in self._from.get(waiting.pop(), ())} - found
            found |= members
            waiting += members
        return found
