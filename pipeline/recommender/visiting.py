"""What a request makes of who its users are, and of its context."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pipeline.data.attributes import Attributes
from pipeline.data.log import Array, Vocabulary
from pipeline.data.visitors import Visitors
from pipeline.data.where.parameters import Known, Mention, known_of, mentions_in
from pipeline.ranking.newcomers import Newcomers
from pipeline.ranking.queries import Queries
from pipeline.ranking.rules import CatalogueRules
from pipeline.recommender.inputs import distinct_ids
from pipeline.recommender.requests import ListingRequest, ListRequest


class Visiting(NamedTuple):
    """The users' attributes and logins, and what one model makes of them for newcomers."""

    visitors: Visitors
    newcomers: Newcomers
    known_users: Vocabulary

    def rules(self, standing: CatalogueRules, request: ListingRequest) -> CatalogueRules:
        """Return the rules as they hold in the request's context, for its first user if it has any."""
        if not (mentions := _mentions(standing, request)):
            return standing
        users = distinct_ids(request.users[:1]) if isinstance(request, ListRequest) else []
        return standing.for_visitor(self._known(mentions, request, users[0] if users else ""))

    def lists(
        self,
        standing: CatalogueRules,
        request: ListRequest,
        answer: Callable[[ListRequest], dict[str, Array]],
    ) -> dict[str, Array]:
        """Return the request's lists, from one `answer` for each group whom the rules treat alike."""
        if len(request.users) < 2 or not (mentions := _mentions(standing, request)):
            return answer(request)
        users, groups = distinct_ids(request.users, self.known_users), dict[Known, list[str]]()
        for user in users:
            groups.setdefault(self._known(mentions, request, user), []).append(user)
        parts = [answer(request.model_copy(update={"users": own})) for own in groups.values()]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        place = {user: at for at, user in enumerate(users)}
        order = np.argsort([place.get(user, len(users)) for user in columns["user"]], kind="stable")
        return {name: column[order] for name, column in columns.items()}

    def give_lifts(self, queries: Queries, users: list[str], context: Attributes | None) -> None:
        """Let the popular items of these users' `queries` depend on their attributes and the context."""
        if context or self.visitors.has_attributes:

            def lift(queries: Queries, row: int) -> Array | None:
                described = {**self.visitors.attributes(users[row]), **(context or {})}
                return self.newcomers.lift(self.visitors, described, queries, row)

            queries.lift = lift

    def _known(self, mentions: frozenset[Mention], request: ListingRequest, user: str) -> Known:
        return known_of(mentions, self.visitors.attributes(user), request.context or {})


def _mentions(standing: CatalogueRules, request: ListingRequest) -> frozenset[Mention]:
    return standing.mentions | mentions_in(request.where) if request.where else standing.mentions
