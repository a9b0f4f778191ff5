"""Replays the lists that a window's users were shown, for a reranker to learn from or to be tested on."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from pipeline.data.log import UNKNOWN, EventLog
from pipeline.kernels.order import offsets
from pipeline.ranking.components import Components
from pipeline.ranking.context import Context
from pipeline.ranking.given.candidates import GivenCandidates
from pipeline.ranking.given.shown_lists import ShownLists, shown_lists
from pipeline.ranking.given.tables import given_tables
from pipeline.ranking.queries import ItemSets
from pipeline.ranking.replay import in_stretches, replay
from pipeline.ranking.reranker.network import prior_weights
from pipeline.ranking.reranker.samples import Examples, Targets, sample_examples
from pipeline.ranking.scorer import Scorer
from pipeline.ranking.state.state import State

FEWEST_LISTS = 100  # With fewer, the reranker of the next item orders given lists.
_MOST_LISTS, _LISTS_PER_USER = 12_000, 50
Models = Sequence[tuple[Scorer, Components]]


def replay_lists(
    state: State, window: EventLog, lists: ShownLists
) -> Iterator[tuple[slice, GivenCandidates]]:
    """Yield blocks of a window's lists, each list as of its moment, with the numbers of the block's lists."""
    is_next, exclude_seen = np.ones(len(lists.time), bool), np.zeros(len(lists.time), bool)
    blocks = replay(state, window, lists.user, lists.time, is_next, exclude_seen)
    item = state.items.lookup(lists.item)
    for block, queries in blocks:
        start, rows = lists.start[block.start : block.stop + 1], lists.rows(block)
        own = ItemSets(start - start[0], item[rows])
        yield block, GivenCandidates.of(queries, own, lists.position[rows], lists.is_served[block])


def given_examples(
    context: Context, models: Models, window: EventLog, seed: int, threads: int
) -> list[Examples]:
    """Return each model's examples from the window's shown lists, or nothing if it has none."""
    lists = shown_lists(window, context.state.feedback).sample(_MOST_LISTS, _LISTS_PER_USER)

    def replayed(own: Context, stretch: slice) -> list[list[Examples]]:
        return _replayed(own, models, window, lists.take(np.arange(stretch.start, stretch.stop)), seed)

    context = context.restarted()
    context.fit(kind for _, components in models for kind in components.kinds)
    found = in_stretches(replayed, context, len(lists.time), threads)
    return [Examples.joined(list(chain(*parts))) for parts in zip(*found, strict=True)]


def _replayed(
    context: Context, models: Models, window: EventLog, lists: ShownLists, seed: int
) -> list[list[Examples]]:
    """Return each model's examples, block by block."""
    priors = [prior_weights(components, "given") for _, components in models]
    parts: list[list[Examples]] = [[] for _ in models]
    for block, candidates in replay_lists(context.state, window, lists):
        clicked = np.full(candidates.item.shape, UNKNOWN, np.int64)
        is_clicked = lists.is_clicked[lists.rows(block)]
        clicked[candidates.is_listed] = np.where(is_clicked, candidates.item[candidates.is_listed], UNKNOWN)
        clicked.sort()
        clicks = np.count_nonzero(clicked != UNKNOWN, axis=1)
        targets = Targets(offsets(clicks), clicked[clicked != UNKNOWN], 1 / clicks, lists.time[block] + seed)
        for own, prior, table in zip(parts, priors, given_tables(context, candidates, models), strict=True):
            found = table.values, candidates.item, candidates.count
            own.append(sample_examples(*found, np.arange(len(clicks)), 0, targets, prior))
    return parts
