"""A list holds one item of each product, and texts are compared by their words alone."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pipeline import DLDA, read_log
from pipeline.data.catalogue import Catalogue
from pipeline.data.generator import generate
from pipeline.data.log import UNKNOWN
from pipeline.ranking.related.together import variants
from pipeline.ranking.rules import Rules
from pipeline.ranking.rules.finishing import finish
from pipeline.ranking.rules.variants import products_of
from pipeline.ranking.statistics.spelling import split_words


def test_declared_variants_and_items_with_one_title_are_one_product():
    columns = {
        "title": ["Cap", "Cap S", "Big  news", "big news", "", "", "Belt"],
        "variant_of": [None, "a", None, None, None, None, "other"],
    }
    assert products_of(Catalogue.of(list("abcdefg"), columns)).tolist() == [0, 0, 1, 1, *[UNKNOWN] * 4]


@pytest.mark.parametrize("title", ["Unknown", "(untitled)", "No title", "N/A", "-", "?"])
def test_a_placeholder_for_a_title_makes_no_product(title):
    assert products_of(Catalogue.of(list("abc"), {"title": [title, title, "Cap"]})) is None


def test_a_second_variant_only_fills_a_place_that_would_stay_empty():
    product = np.array([0] * 300 + [UNKNOWN] * 2, np.int32)
    scores = -np.arange(302, dtype=np.float32)[None]
    lists = finish(scores, np.arange(302, dtype=np.int32), 5, Rules(product=product))
    assert lists.item.tolist() == [[0, 300, 301, 1, 2]]
    assert (np.diff(lists.score) <= 0).all()


def test_every_kind_of_list_has_each_product_before_any_twice():
    events = generate(users=300, items=1200, events=12_000, seed=3).log
    ids = events.items.ids[np.argsort(-np.bincount(events.item), kind="stable")]
    # Only the rarest items are of the last products, so candidates alone cannot supply them.
    group = pd.Series([f"g{n % 2}" for n in range(len(ids) - 4)] + list("wxyz"), ids)
    log = read_log(events, items=pd.DataFrame({"item": ids, "item_group_id": group.to_numpy()}))
    model = DLDA(topics=6, chains=1, sweeps=10, ranker={"windows": 1}).fit(log, threads=1)
    users = [*log.users.ids[:5], "newcomer"]
    lists = [model.recommend(users, 8, repeats="mixed", horizon=horizon) for horizon in ("next", "later")]
    for kind in ("alike", "together"):
        similar = model.similar_items(list(ids[:3]), 8, kind=kind)
        lists.append(similar.rename(columns={"item": "user", "similar": "item"}))
    for rows in lists:
        for _, own in rows.groupby("user"):
            assert len(own) == 8 and group[own["item"][:6]].nunique() == 6


def words(text):
    return [word for word in split_words(pa.array([text], pa.large_string()))[0].as_py() if word]


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ('<style>p {color: red}</style><p class="a b">Caf&eacute;&nbsp;cup</p><!-- x -->', "café cup"),
        ("&lt;p&gt;Tea&amp;nbsp;pot&lt;br/&gt;", "tea pot"),
        (f'<div style="{"margin:0;" * 200}">Tea pot</div>', "tea pot"),
        ("size < large, weight > light", "size large weight light"),
        ("أَحْمَر", "احمر"),
        ("الحقيبة الكبـــرى", "حقيبه كبري"),
    ],
)
def test_markup_and_spelling_make_no_other_words(written, plain):
    assert words(written) == plain.split()


def test_variants_are_found_in_titles_without_spaces():
    assert variants(["纯棉短袖衬衫白色", "纯棉短袖衬衫灰色", "不锈钢水杯白色"])[0].tolist() == [
        True,
        True,
        False,
    ]
