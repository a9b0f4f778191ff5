"""Answers a request for the items that go with other items."""

import pandas as pd

from pipeline.kernels.threads import blocks, run_jobs
from pipeline.ranking import tables
from pipeline.ranking.alike import alike_lists
from pipeline.ranking.live import LiveStage
from pipeline.ranking.ranker import Ranker
from pipeline.ranking.rules import CatalogueRules
from pipeline.ranking.together import Together, together_lists
from pipeline.recommender.inputs import distinct_ids
from pipeline.recommender.lists import rows_per_block
from pipeline.recommender.requests import SimilarRequest
from pipeline.recommender.rules import RequestRules


def alike_items(
    request: SimilarRequest, live: LiveStage, ranker: Ranker, standing: CatalogueRules, threads: int | None
) -> pd.DataFrame:
    """Return for each item those that could take its place."""
    rules = RequestRules(standing, request)
    with live.reading() as stage:
        ids, count = distinct_ids(request.items, stage.state.items), len(stage.state.items)

    def answer(block: slice) -> tables.Answered:
        with live.reading() as stage:
            items, n = stage.state.items, min(request.n, count)
            lists, known = alike_lists(stage, ranker, items.lookup(ids[block]), n, rules.of(stage.state))
            return tables.Answered.of(lists, items.ids, known, [])

    answers = run_jobs(answer, blocks(len(ids), rows_per_block(count)), threads)
    return tables.lists(("item", "similar"), ids, answers, False)


def together_items(
    request: SimilarRequest, live: LiveStage, together: Together, standing: CatalogueRules
) -> pd.DataFrame:
    """Return for each item, or for the whole basket, the items that go into one basket with it."""
    request_rules = RequestRules(standing, request)
    with live.reading() as stage:
        items, catalogue = stage.state.items, stage.state.catalogue
        ids = distinct_ids(request.basket or request.items, items)
        n, rules = min(request.n, len(items)), request_rules.of(stage.state)
    return together_lists(
        together, [ids] if request.basket else [[item] for item in ids], n, rules, catalogue
    )
