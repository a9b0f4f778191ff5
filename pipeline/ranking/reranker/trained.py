"""What training gives a model besides its own parameters."""

from typing import NamedTuple

from pipeline.data.log import Array
from pipeline.ranking.components import ComponentNames
from pipeline.ranking.reranker.network import Reranker


class Rerankers(NamedTuple):
    """A model has one reranker for each horizon, and all use the same components."""

    components: ComponentNames
    later: Reranker
    next: Reranker
    given: Reranker | None = None  # for a caller's own list, if the log has enough shown lists


class Ranking(NamedTuple):
    """A ranking holds what was learned besides the model."""

    fallback: Array  # the score of each of the model's items for a newcomer
    rerankers: Rerankers | None = None
    list_shares: Array | None = None  # each item's share of lists, once it has been measured
