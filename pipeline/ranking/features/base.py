"""What a feature group is."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple, get_args

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.errors import InputError
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.component import Component
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.history import HistoryWeights

# A list is for the time to come, or for the very next item or basket, or it is a caller's own.
Horizon = Literal["later", "next", "given"]
HORIZONS: tuple[Horizon, ...] = ("later", "next")  # of the lists whose items temporec chooses


class Listed(NamedTuple):
    """One user's list, whose items are to be explained."""

    query: Queries  # the one query
    items: Array
    values: Mapping[str, Array]  # every feature by its full name, GROUP.FEATURE, for each item
    usual: Mapping[str, float]  # for those that the reranker reads, the mean over its training candidates
    own: Array  # the user's items that have a history weight
    weights: HistoryWeights  # theirs
    name: Callable[[int], str]  # what to call an item

    def naming(self, words: str, sources: Array) -> list[str | None]:
        """Return for each item the `words` and then the name of its source: a place in `own`, or UNKNOWN."""
        return [None if at == UNKNOWN else f"{words} {self.name(self.own[at])}" for at in sources]

    def most_similar(self, vectors: Array, weights: Array) -> Array:
        """Return for each item the place in `own` that adds most to its mean cosine, or UNKNOWN."""
        own, known = (np.flatnonzero(codes < len(vectors)) for codes in (self.own, self.items))
        source = np.full(len(self.items), UNKNOWN)
        if len(own):
            added = vectors[self.items[known]] @ vectors[self.own[own]].T * weights[own]
            added[self.items[known, None] == self.own[own]] = -np.inf  # A repeat is a reason of its own.
            source[known] = np.where(np.isfinite(added.max(axis=1)), own[added.argmax(axis=1)], UNKNOWN)
        return source


class FeatureGroup(Component):
    """Some features of a candidate, its user or the two together. Give `name`, `features` and `compute`."""

    role = "features"
    features: ClassVar[tuple[str, ...]]
    # Raise it when a feature changes its meaning, so that no stored reranker reads it under its old weight.
    version: ClassVar[int] = 1
    # The weights that training starts from and is drawn toward. A feature that is not named has 0.
    priors: ClassVar[Mapping[Horizon, Mapping[str, float]]] = {}
    # Those that describe the item alone. Training adds noise to them, or it would memorise the best-sellers.
    item_features: ClassVar[tuple[str, ...]] = ()
    retired: ClassVar[tuple[str, ...]] = ()  # Stored rerankers may read these. New ones give them no weight.
    # A log has few shown lists. Their reranker scales most features down, so that those must earn a weight.
    scale_in_given_lists: ClassVar[float] = 0.3
    uses_model: ClassVar[bool] = False  # Only then may it read `queries.scorer`.
    is_always_finite: ClassVar[bool] = False  # If not, values are checked, and NaN and infinities count as 0.

    reason: ClassVar[str | None] = None  # what an explanation says when the group lifts an item
    counts_with: ClassVar[str | None] = None  # another group, to whose reason this one's effect is added
    # An explanation gives a group's effect against its features' means, or with this against 0.
    absent_at_zero: ClassVar[bool] = False

    @classmethod
    def check(cls) -> None:
        super().check()
        features = getattr(cls, "features", None)
        if not (
            features and isinstance(features, tuple | list) and all(isinstance(f, str) for f in features)
        ):
            raise InputError('Its `features` must be a tuple of names, such as ("gap",).')
        if len(set(features)) < len(features):
            raise InputError("Its `features` hold a name twice.")
        if cls.compute is FeatureGroup.compute:
            raise InputError("It has no `compute`.")
        if not isinstance(cls.version, int):
            raise InputError("Its `version` must be a whole number.")
        if set(cls.priors) - set(get_args(Horizon)):
            raise InputError('Its `priors` must be by horizon, such as {"later": {"gap": 0.5}, "next": {}}.')
        named = {*cls.item_features, *(name for weights in cls.priors.values() for name in weights)}
        if unknown := named - set(features):
            raise InputError(
                f"Its `priors` or `item_features` name {min(unknown)!r}, which `features` lacks."
            )

    @classmethod
    def applies_to(cls, feedback: Feedback) -> bool:
        """Tell whether the group has anything to say about a log whose events mean this."""
        return True

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        """Write the features into `out`: features × queries × candidates, in float32 and filled with 0.

        Values for padding (UNKNOWN in `candidates.item`) are not read.
        """
        raise NotImplementedError

    def explain(self, listed: Listed) -> Sequence[str | None]:
        """Return a phrase for each listed item, or None where there is nothing to say."""
        return [self.reason] * len(listed.items)
