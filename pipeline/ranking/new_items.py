"""Items with too few events to speak for them. Those with the most alike words stand in for each."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from pipeline.data.log import Array
from pipeline.kernels.sparse import entry_rows, strongest, summing_to_one, with_values
from pipeline.kernels.threads import blocks
from pipeline.ranking.counts import FIRST_TICK, USERS
from pipeline.ranking.scoring import Scorer
from pipeline.ranking.stage import FirstStage
from pipeline.ranking.timelines import Timelines
from pipeline.ranking.words import COLUMNS

ENOUGH_USERS = 10
_YOUNG = 0.02  # as a share of the log
_MOST_ITEMS = 8192  # that one question scores
_STAND_INS, _SHARPNESS, _DOUBT = 24, 3, 0.02
_POOLS_KEPT, _ITEMS_PER_BLOCK, _USUAL_ITEMS = 4, 512, 256


class NewItems:
    """Described items that the fitted log lacks, or that came at its very end and have few users."""

    def __init__(self, stage: FirstStage, scorer: Scorer) -> None:
        state = stage.state
        self.stage, self.scorer, self._words = stage, scorer, stage.words
        totals, self.fitted = state.counted.counts.totals, len(state.log.items)
        users, first_tick = totals[USERS, : self.fitted], totals[FIRST_TICK, : self.fitted]
        is_young = (users > 0) & (users < ENOUGH_USERS) & (first_tick >= (1 - _YOUNG) * state.fitted_ticks)
        # A row with no words may be no item at all, such as a spreadsheet's total.
        has_text = np.any([np.asarray(pc.binary_length(state.catalogue.text(c))) for c in COLUMNS], axis=0)
        listed = np.sort(state.items.lookup(state.catalogue.ids.ids[has_text])).astype(np.int32)
        self.items = listed[np.append(is_young, True)[listed.clip(max=self.fitted)]]
        self._item_count = len(state.items)
        self._pools = lru_cache(_POOLS_KEPT)(lambda key: Pool(self, np.frombuffer(key, np.int32)))

    def suits(self, stage: FirstStage) -> bool:
        """Whether no post has changed a word since."""
        return stage is self.stage and stage.words is self._words

    def pool(self, passes: Array | None) -> "Pool":
        """Of those that pass. Where they are too many, the posted ones and those whose ids come last."""
        items = self.items if passes is None else self.items[passes[self.items]]
        return self._pools(items[-_MOST_ITEMS:].tobytes())

    @cached_property
    def vectors(self) -> csr_array:
        return self._words.vectors.matrix(self._item_count, len(self._words.terms))

    @cached_property
    def holders(self) -> csr_array:
        return self._words.holders.matrix(len(self._words.terms), self.fitted)

    @cached_property
    def together(self) -> csr_array:
        return self.stage.networks.together.matrix(self.fitted, self.fitted)

    @cached_property
    def standing(self) -> Array:
        """The log's items × their popularity at two half-lives, with a mean of 1, and how late they came."""
        counts = self.stage.state.counted.counts
        log_count, first_tick = (
            counts.log_count[[3, 5], : self.fitted],
            counts.totals[FIRST_TICK, : self.fitted],
        )
        count = np.exp2(log_count - log_count.max(axis=1, keepdims=True))
        return np.column_stack([count.T / count.mean(axis=1), first_tick / max(first_tick.max(), 1)])


class Pool:
    """Some new items, with all that does not depend on the user."""

    def __init__(self, source: NewItems, items: Array) -> None:
        self.items, self._source, self.words = items, source, source.vectors[items]
        nearest = [self._nearest(block) for block in blocks(max(len(items), 1), _ITEMS_PER_BLOCK)]
        self.cosines = csr_array(vstack(nearest))  # items × the log's items
        weights, row = self.cosines.data**_SHARPNESS, entry_rows(self.cosines)
        # The weights of an item that is like nothing sum to little, so it is taken to suit nobody.
        self._stand_ins = with_values(self.cosines, weights / (np.bincount(row, weights) + _DOUBT)[row])

    def _nearest(self, block: slice) -> csr_array:
        cosines = csr_array(self.words[block] @ self._source.holders)
        cosines.data[cosines.indices == self.items[block][entry_rows(cosines)]] = 0
        return strongest(cosines, _STAND_INS)

    @cached_property
    def stand_ins(self) -> csr_array:
        """Items × the model's items. A row sums to 1, or is empty."""
        return summing_to_one(csr_array(self._stand_ins[:, self._source.scorer.items]))

    def has_few_users(self) -> Array:
        return np.asarray(self._source.stage.state.counts.totals[USERS, self.items] < ENOUGH_USERS)

    def scores(self, timelines: Timelines) -> Array:
        """Rows × items. The weights are fixed, as a log has few new items to learn them from."""
        source, stand_ins = self._source, self._stand_ins
        profiles = source.stage.profiles(timelines, source.vectors.shape[0])
        had = csr_array(profiles[:, : source.fitted])
        scores = (
            0.4 * np.log((self.words @ (profiles @ source.vectors).T).T.toarray() + 0.01)
            + 0.15 * np.log((stand_ins @ had.T).T.toarray() + 0.001)
            + 0.4 * np.log((stand_ins @ (had @ source.together).T).T.toarray() + 0.0002)
            + 0.8 * (had @ source.stage.networks.company) @ self._company.T
            + 0.45 * self._taste(timelines) * stand_ins.sum(axis=1)
            + self._appeal
        )
        return np.ascontiguousarray(scores, np.float32)

    @cached_property
    def _appeal(self) -> Array:
        """To anyone. An item that is like other late arrivals is likelier to be in demand."""
        short, long, lateness = (self._stand_ins @ self._source.standing).T
        return np.asarray(0.14 * np.log((short + 0.1) * (long + 0.1)) + lateness)

    @cached_property
    def _company(self) -> Array:
        return np.asarray(self._stand_ins @ self._source.stage.networks.company)

    @cached_property
    def _scoring(self) -> Callable[[Any], Array]:
        return self._source.scorer.model.new_item_scoring(self.stand_ins)

    def _taste(self, timelines: Timelines) -> Array:
        """The model's score, in units of its spread among popular items."""
        scorer, taste = self._source.scorer, np.zeros((len(timelines), len(self.items)), np.float32)
        rows, users = scorer.fold_in(timelines)
        if len(rows) and self.stand_ins.nnz:
            usual = scorer.model.score(users, scorer.popular[:: 1 + len(scorer.popular) // _USUAL_ITEMS])
            above = self._scoring(users) - usual.mean(axis=1, keepdims=True)
            taste[rows] = (above / (usual.std(axis=1, keepdims=True) + 1e-9)).clip(-8, 8)
        return taste
