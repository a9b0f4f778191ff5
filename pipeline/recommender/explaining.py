"""The technical explanation of lists of any kind."""

import numpy as np

from pipeline.data.log import UNKNOWN
from pipeline.ranking.explanations import explanations, item_name
from pipeline.recommender.kinds import RERANKED, Kinds, Made
from pipeline.words import counted


def explained(kinds: Kinds, made: Made) -> list[str]:
    """Return an explanation for each listed item, row after row."""
    lists, is_listed = made.ranked.lists, made.ranked.lists.item != UNKNOWN
    unpinned = lists.item if made.is_pinned is None else np.where(made.is_pinned, UNKNOWN, lists.item)
    texts = np.full(lists.item.shape, "pinned by the scenario", object)
    if made.scenario.kind in RERANKED:
        ranked = made.ranked._replace(lists=lists._replace(item=unpinned))
        texts[unpinned != UNKNOWN] = explanations(kinds.context, kinds.ranker, ranked)
    else:
        for row, place in zip(*np.nonzero(unpinned != UNKNOWN), strict=True):
            texts[row, place] = _phrase(kinds, made, row, unpinned[row, place])
    return list(texts[is_listed])


def _phrase(kinds: Kinds, made: Made, row: int, item: int) -> str:
    if made.subjects is None:
        users = kinds.trend(made.scenario).users
        return f"{counted(int(users[item]) if item < len(users) else 0, 'user')} in the trending window"
    if not made.ranked.is_personal[row]:
        return "popular, and nothing is known of what it should go with"
    names = [item_name(kinds.context.state, each) for each in made.subjects[row] if each != UNKNOWN]
    measure = "likeness to" if made.scenario.kind == "related" else "baskets with"
    return f"ranked by {measure} {' + '.join(names)}"
