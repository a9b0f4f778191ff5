"""The rules of one request: the standing rules, and those that it adds."""

from pipeline.config.rules import RuleSettings
from pipeline.data.log import Vocabulary
from pipeline.ranking.rules import CatalogueRules, Rules, moment_or_clock
from pipeline.ranking.state.state import State
from pipeline.recommender.inputs import distinct_ids
from pipeline.recommender.requests import ListingRequest


class RequestRules:
    """Conditions are evaluated when this is made. That may take seconds, so make it before taking a lock."""

    def __init__(
        self,
        standing: CatalogueRules,
        request: ListingRequest,
        variety: float | None = None,
        at: int | None = None,
    ) -> None:
        """`at` is the moment that "now" means in conditions. By default it is the wall clock's."""
        now = moment_or_clock(at)
        self._evaluated = standing.evaluate(now)
        self._standing, self._variety = standing, variety
        self._own = None
        self._last: tuple[Rules, Rules] | None = None
        if request.allow is not None or request.deny or request.where or request.max_per:
            settings = RuleSettings(where=request.where, max_per=request.max_per or {})
            settings = settings.model_copy(update={"deny": tuple(distinct_ids(request.deny or ()))})
            allow = None if request.allow is None else distinct_ids(request.allow)
            self._own = standing.evaluated(settings, allow, now)

    def among(self, items: Vocabulary) -> Rules:
        """Return the rules in the codes of a request's own `items`, which the state need not know."""
        rules = self._standing.encoded(self._evaluated, items, is_states=False)
        return rules.along_with(self._standing.encoded(self._own, items, False)) if self._own else rules

    def of(self, state: State) -> Rules:
        """Return the rules in the codes of the state's items, which may have grown since the last call."""
        items, catalogue = state.items, state.catalogue
        standing, last = self._standing.standing(items, self._evaluated), self._last
        if not last or last[0] is not standing:
            rules = standing
            if self._own:
                rules = rules.along_with(self._standing.encoded(self._own, items))
            if len(catalogue) > len(self._standing.catalogue):
                rules = rules.along_with(self._standing.without_added(catalogue, items))
            if self._variety is not None:
                rules = rules._replace(variety=self._variety)
            last = self._last = standing, rules
        return last[1]
