"""What training gives a model besides its own parameters."""

from typing import NamedTuple

from pipeline.data.log import Array
from pipeline.ranking.components import ComponentNames
from pipeline.ranking.related.graph import Graphs
from pipeline.ranking.reranker.network import Reranker


class Rerankers(NamedTuple):
    """A model has one reranker for each horizon, and all use the same components."""

    components: ComponentNames
    later: Reranker
    next: Reranker
    given: Reranker | None = None  # for a caller's own list, if the log has enough shown lists


class NewItemWeights(NamedTuple):
    """The weights of new items' features are stored by name."""

    features: Array
    weights: Array

    def by_name(self) -> dict[str, float]:
        return dict(zip(self.features.tolist(), self.weights.tolist(), strict=True))


class Ranking(NamedTuple):
    """A ranking holds what was learned besides the model."""

    fallback: Array  # the score of each of the model's items for a newcomer
    rerankers: Rerankers | None = None
    list_shares: Array | None = None  # each item's share of lists, once it has been measured
    new_item_weights: NewItemWeights | None = None  # if the log had enough described items to learn them
    relates_by_content: bool | None = None  # None in a model that release 0.2.0 stored
    graphs: Graphs | None = None  # for similar items, once they have been built
