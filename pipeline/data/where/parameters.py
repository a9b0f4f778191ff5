"""Finds `user.NAME` and `context.NAME` in a condition. Their values are bound, and never become SQL text."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from pipeline.data.attributes import Attributes, attribute_name
from pipeline.data.where.now import tokens

USER, CONTEXT = "user", "context"


class Mention(NamedTuple):
    scope: str  # USER or CONTEXT
    name: str


# What conditions know of one visitor: the texts of each mention. It can be a cache's key.
Known = frozenset[tuple[Mention, tuple[str, ...]]]


class Parametrised(NamedTuple):
    sql: str  # with a parameter such as `:user_0` for each mention
    blanked: str  # with NULL for each
    mentions: dict[str, Mention]  # by parameter


@lru_cache(maxsize=1000)
def parametrised(condition: str) -> Parametrised:
    sql, blanked, mentions = [], [], dict[str, Mention]()
    for part in _parts(condition):
        if isinstance(part, Mention):
            parameter = f"{part.scope}_{len(mentions)}"
            mentions[parameter] = part
            sql.append(f" :{parameter} ")
            blanked.append(" NULL ")
        else:
            sql.append(part)
            blanked.append(part)
    return Parametrised("".join(sql), "".join(blanked), mentions)


def mentions_in(*conditions: str | None) -> frozenset[Mention]:
    return frozenset(m for each in conditions if each for m in parametrised(each).mentions.values())


def known_of(mentions: frozenset[Mention], attributes: Attributes, context: Attributes) -> Known:
    """Return what these mentions stand for, given a user's attributes and a request's context."""
    scopes = {USER: attributes, CONTEXT: context}
    return frozenset((mention, scopes[mention.scope].get(mention.name, ())) for mention in mentions)


def _parts(condition: str) -> Iterator[str | Mention]:
    """Yield the condition's tokens, with one `Mention` for the three of `user.country`."""
    words, at = tokens(condition), 0
    while at < len(words):
        scope, dot, name = [*words[at : at + 3], "", ""][:3]
        is_quoted = len(name) > 2 and name[0] == name[-1] == '"'
        if scope.lower() in (USER, CONTEXT) and dot == "." and (is_quoted or name.isidentifier()):
            yield Mention(scope.lower(), attribute_name(name[1:-1].replace('""', '"') if is_quoted else name))
            at += 3
        else:
            yield scope
            at += 1
