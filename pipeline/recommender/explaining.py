"""Says why each item is in a list of any kind: to an engineer, and to the reader."""

import numpy as np

from pipeline.data.log import UNKNOWN
from pipeline.ranking.context import Context
from pipeline.ranking.explanations import explanations, item_name
from pipeline.ranking.reasons import Reason, Reasons
from pipeline.recommender.kinds import RERANKED, Kinds, Made, trend_of
from pipeline.words import counted

_MOST_TRENDING = 20  # that a list of another kind may call so
PINNED = Reason("pinned", reason_text="Featured")
_PERSONAL = Reason("personal", reason_text="Picked for you")
PINNED_TEXT = "pinned"  # the explanation of a pinned item


def reasons_for(context: Context, made: Made, at: int | None) -> list[Reason]:
    """Return a reason that a reader may see for each listed item, row after row."""
    kind, trend = made.scenario.kind, trend_of(context, made.scenario, at)
    trending = trend.leaders(len(trend.score) if kind == "trending" else _MOST_TRENDING)
    reasons, found = Reasons(context, made.ranked.queries, trending), []
    for row, listed in enumerate(made.ranked.lists.item):
        places = np.flatnonzero(listed != UNKNOWN)
        if kind == "trending":
            own = [reasons.general(item) for item in listed[places].tolist()]
        else:
            subjects = None if made.subjects is None else np.setdiff1d(made.subjects[row], UNKNOWN)
            own = reasons.of_row(row, listed[places], subjects, users_first=kind == "together")
        # Only a reranked list is surely the user's own: a baseline's may be the same for everyone.
        if made.ranked.table is not None and made.ranked.is_personal[row]:
            own = [reason if reason.reason else _PERSONAL for reason in own]
        is_pinned = np.zeros(len(places), bool) if made.is_pinned is None else made.is_pinned[row, places]
        found += [PINNED if pinned else reason for reason, pinned in zip(own, is_pinned, strict=True)]
    return found


def explained(kinds: Kinds, made: Made) -> list[str]:
    """Return an explanation for each listed item, row after row."""
    lists, is_listed = made.ranked.lists, made.ranked.lists.item != UNKNOWN
    unpinned = lists.item if made.is_pinned is None else np.where(made.is_pinned, UNKNOWN, lists.item)
    texts = np.full(lists.item.shape, PINNED_TEXT, object)
    if made.scenario.kind in RERANKED:
        ranked = made.ranked._replace(lists=lists._replace(item=unpinned))
        texts[unpinned != UNKNOWN] = explanations(kinds.context, kinds.ranker, ranked)
    else:
        for row, place in zip(*np.nonzero(unpinned != UNKNOWN), strict=True):
            texts[row, place] = _phrase(kinds, made, row, unpinned[row, place])
    return list(texts[is_listed])


def _phrase(kinds: Kinds, made: Made, row: int, item: int) -> str:
    if made.subjects is None:
        users = trend_of(kinds.context, made.scenario, kinds.at).users
        return f"{counted(int(users[item]) if item < len(users) else 0, 'user')} in the trending window"
    if not made.ranked.is_personal[row]:
        return "popular, and nothing is known of what it should go with"
    names = [item_name(kinds.context.state, each) for each in made.subjects[row] if each != UNKNOWN]
    measure = "likeness to" if made.scenario.kind == "related" else "baskets with"
    return f"ranked by {measure} {' + '.join(names)}"
