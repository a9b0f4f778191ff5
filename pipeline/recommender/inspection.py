"""Reads what a recommender knows of a user or an item, for a person to look at."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.scenarios import Scenario
from pipeline.data.log import UNKNOWN, Array
from pipeline.ranking.feedback.event_types import Meaning
from pipeline.ranking.live import LiveContext
from pipeline.ranking.live_state import impression_count
from pipeline.ranking.ranker import Ranker
from pipeline.ranking.related.together import Together
from pipeline.ranking.rules import CatalogueRules
from pipeline.ranking.state.counts import USERS
from pipeline.recommender.diagnosis import Diagnosis, barred_by_rules, diagnosed
from pipeline.recommender.lists import CheckedRequest
from pipeline.recommender.requests import ListRequest
from pipeline.recommender.scenarios import lists_within
from pipeline.recommender.timelines import OwnEvents
from pipeline.recommender.visiting import Visiting

# Unicode does not split these into a plain letter and an accent.
_PLAIN_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "ß": "ss", "æ": "ae", "œ": "oe"}

_LATEST_INTERACTIONS = 1000


class PastEvent(NamedTuple):
    item: str
    time: int
    meaning: Meaning
    rating: float | None


class ItemFigures(NamedTuple):
    """An item's counts over the training log and the events since."""

    users: int
    impressions: int
    clicks: int  # as the ranking state counts them


class Inspector(NamedTuple):
    live: LiveContext
    ranker: Ranker
    standing: CatalogueRules
    scenarios: Mapping[str, Scenario]
    together: Callable[[], Together]
    visiting: Visiting

    def newest_event(self) -> int:
        with self.live.reading() as context:
            return context.state.now

    def latest_users(self, most: int) -> list[str]:
        """Return the users who were last active, without guests."""
        with self.live.reading() as context:
            state = context.state
            codes = state.interactions.user[: state.interactions.size[0]][-_LATEST_INTERACTIONS:]
            codes = codes[~np.isin(codes, np.flatnonzero(state.log.is_guest))]
            return list(dict.fromkeys(state.users.ids[codes[::-1]].tolist()))[:most]

    def history(self, user: str, most: int) -> tuple[list[PastEvent], int]:
        """Return a user's last events, the newest first, and the number of all. Impressions are none."""
        with self.live.reading() as context:
            events = OwnEvents(None, self.visiting.visitors).timelines(context.state, [user])
            columns = context.state.items.ids[events.item], events.time, events.meaning, events.rating
        last = zip(*(column[::-1][:most].tolist() for column in columns), strict=True)
        return [
            PastEvent(item, time, Meaning(meaning), None if np.isnan(rating) else rating)
            for item, time, meaning, rating in last
        ], len(events.item)

    def search(self, words: Sequence[str], most: int) -> tuple[list[str], int]:
        """Return the items whose title or id has all the words, the most used first, and their number.

        Case and accents do not matter.
        """
        with self.live.reading() as context:
            ids, catalogue = context.state.items.ids, context.state.catalogue
            users = context.state.counts.table[USERS, : len(ids)].copy()
        titles = catalogue.text("title", catalogue.ids.lookup(ids))
        texts, found = (_unaccented(titles), _unaccented(pa.array(ids, titles.type))), np.ones(len(ids), bool)
        for word in _unaccented(pa.array(words, titles.type)).to_pylist():
            in_title, in_id = (np.asarray(pc.match_substring(text, word, ignore_case=True)) for text in texts)
            found &= in_title | in_id
        places: Array = np.flatnonzero(found)
        order = np.lexsort((-users[places], ids[places] != " ".join(words)))
        return ids[places[order[:most]]].tolist(), len(places)

    def figures(self, item: str) -> ItemFigures | None:
        """Return an item's counts, or None if it is unknown."""
        with self.live.reading() as context:
            state = context.state
            if (code := state.items.lookup([item])[0]) == UNKNOWN:
                return None
            users, impressions = int(state.counts.table[USERS, code]), state.impressions
            if not (shown := impression_count(state, code)):
                return ItemFigures(users, 0, 0)
            _, clicks = impressions.totals(np.array([code]))
            return ItemFigures(users, shown, round(clicks[0]))

    def diagnosis(self, user: str, item: str, scenario: str | None = None) -> Diagnosis:
        """Return the item's rank in the user's list, or the first cause for which it is not there."""
        state = self.live.context.state
        if state.items.lookup([item])[0] == UNKNOWN:
            return Diagnosis("unknown")
        request = ListRequest.of(users=[user], scenario=scenario)
        request, rules = lists_within(request, self.scenarios, self.standing)
        if barred := barred_by_rules(self.standing, self.visiting.rules(rules, request), item):
            return barred
        checked = CheckedRequest(request, rules, state.log, self.visiting)
        limits = self.standing.settings.max_per, checked.scenario.max_per
        limited = [column for each in limits for column, most in each.items() if most]
        with self.live.reading() as context:
            return diagnosed(checked, checked.kinds(context, self.ranker, self.together), item, limited)


def _unaccented(texts: pa.Array) -> pa.Array:
    """Return the texts in small letters and without accents."""
    texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKD"), r"[\x{300}-\x{36f}]", "")
    texts = pc.utf8_lower(texts)
    for letter, plain in _PLAIN_LETTERS.items():
        texts = pc.replace_substring(texts, letter, plain)
    return texts
