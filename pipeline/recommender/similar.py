"""Answers a request for the items that go with other items."""

import numpy as np
import pandas as pd

from pipeline.kernels.threads import blocks, run_jobs
from pipeline.ranking.live import LiveContext
from pipeline.ranking.ranker import Ranker
from pipeline.ranking.related.alike import alike_lists
from pipeline.ranking.related.together import Together, together_list
from pipeline.ranking.rules import CatalogueRules
from pipeline.recommender import tables
from pipeline.recommender.inputs import distinct_ids
from pipeline.recommender.lists import rows_per_block
from pipeline.recommender.requests import SimilarRequest
from pipeline.recommender.rules import RequestRules


def alike_items(
    request: SimilarRequest, live: LiveContext, ranker: Ranker, standing: CatalogueRules, threads: int | None
) -> pd.DataFrame:
    """Return for each item those that could take its place."""
    rules = RequestRules(standing, request)
    with live.reading() as context:
        ids, count = distinct_ids(request.items, context.state.items), len(context.state.items)

    def answer(block: slice) -> tables.Answered:
        with live.reading() as context:
            items, n = context.state.items, min(request.n, count)
            lists, known = alike_lists(context, ranker, items.lookup(ids[block]), n, rules.of(context.state))
            return tables.Answered.of(lists, items.ids, known, [])

    answers = run_jobs(answer, blocks(len(ids), rows_per_block(count)), threads)
    return tables.lists(("item", "similar"), ids, answers, False)


def together_items(
    request: SimilarRequest, live: LiveContext, together: Together, standing: CatalogueRules
) -> pd.DataFrame:
    """Return for each item, or for the whole basket, the items that go into one basket with it."""
    request_rules = RequestRules(standing, request)
    with live.reading() as context:
        items, catalogue = context.state.items, context.state.catalogue
        ids = distinct_ids(request.basket or request.items, items)
        n, rules = min(request.n, len(items)), request_rules.of(context.state)
    baskets, answers = [ids] if request.basket else [[item] for item in ids], []
    for basket in baskets:
        lists, is_related = together_list(together, basket, n, rules, catalogue)
        answer = tables.Answered.of(lists, together.items.ids, np.ones(1, bool), [])
        answers.append(answer._replace(known=is_related))
    return tables.lists(("item", "similar"), [" + ".join(basket) for basket in baskets], answers, False)
