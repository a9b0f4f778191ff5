"""What every candidate source and feature group must do, the examples of docs/features.md included."""

import numpy as np
import pytest

from pipeline.config.ranker import RankerSettings
from pipeline.data.log import UNKNOWN
from pipeline.ranking.candidates.base import Candidates, Offer
from pipeline.ranking.components import Components
from pipeline.ranking.context import Context
from tests.plugged import EXAMPLES
from tests.ranking.features.shop import FEEDBACK, shop

BUILT_IN = Components.chosen(RankerSettings(), FEEDBACK)
exec(EXAMPLES, DOCS := {})
SOURCES, GROUPS = (*BUILT_IN.sources, DOCS["Discounted"]), (*BUILT_IN.groups, DOCS["Price"], DOCS["Quality"])


def each(kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: f"{kind.role}.{kind.name}")


def result(context, kind, rows=None):
    """Return what a component gives for the shop's queries, or some `rows` of them, with queries first."""
    queries, candidates = shop().queries(state=context.state), shop().table.candidates
    rows = np.arange(len(queries)) if rows is None else rows
    queries = queries.take(rows)
    if kind in SOURCES:
        return context.get(kind).retrieve(queries)
    candidates = Candidates(queries, candidates.item[rows], candidates.count[rows], candidates.shared[rows])
    out = np.zeros((len(kind.features), *candidates.item.shape), np.float32)
    context.get(kind).compute(queries, candidates, out)
    return np.where(candidates.item == UNKNOWN, 0, out).swapaxes(0, 1)


@each([*SOURCES, *GROUPS])
def test_it_is_declared_as_a_plugin_must_be(kind):
    assert kind.check() is None


@each([*SOURCES, *GROUPS])
def test_its_stored_arrays_restore_it_without_a_fit(kind, monkeypatch):
    arrays = {name: array.copy() for name, array in shop().context.to_arrays([kind]).items()}
    assert not any(array.dtype.hasobject for array in arrays.values())
    for fitted in shop().context.kinds:
        monkeypatch.setattr(fitted, "fit", lambda self, log: pytest.fail(f"{self.name} was fitted again"))
    restored = Context.of(shop().log, FEEDBACK, stored=arrays)
    restored.add(*restored.state.encode(shop().live))
    np.testing.assert_array_equal(result(restored, kind), result(shop().context, kind))


@each([*SOURCES, *GROUPS])
def test_a_query_gets_the_same_alone_as_in_a_block(kind):
    block = result(shop().context, kind)
    for row in (0, len(block) - 1):
        alone, beside = result(shop().context, kind, np.array([row]))[0], block[row]
        if kind.role == "candidates":
            alone, beside = alone[alone != UNKNOWN], beside[beside != UNKNOWN]
        np.testing.assert_allclose(alone, beside, atol=1e-4)


@each(GROUPS)
def test_a_group_writes_only_its_own_slice(kind):
    queries, candidates = shop().queries(), shop().table.candidates
    items, values = candidates.item.copy(), np.full((len(kind.features) + 2, *candidates.item.shape), 7, "f4")
    values[1:-1] = 0
    shop().context.get(kind).compute(queries, candidates, values[1:-1])
    assert (values[[0, -1]] == 7).all() and (candidates.item == items).all()
    assert (shop().state.slots() == UNKNOWN).all()
    assert np.isfinite(values).all() or not kind.is_always_finite


@each(SOURCES)
def test_a_source_keeps_to_its_quota_and_no_barred_item_becomes_a_candidate(kind):
    queries = shop().queries(exclude_seen=True)
    offers = shop().context.get(kind).retrieve(queries)
    assert (shop().state.slots() == UNKNOWN).all()
    assert offers.min() >= UNKNOWN and offers.max() < shop().items
    if kind in BUILT_IN.sources:  # A plug-in may leave both to temporec.
        assert offers.shape[1] <= kind.quota and not queries.barred.holds(offers)[offers != UNKNOWN].any()
    for quota in (3, kind.quota):
        candidates = Candidates.offered(queries, [Offer(offers, quota)])
        assert 0 < candidates.count.max() <= quota
        for (user, _), items, count in zip(shop().cases, candidates.item, candidates.count, strict=True):
            seen = user.rows["item"][user.rows["event"].isin(["purchase", "refund"])]
            assert len(set(items[:count]) - {UNKNOWN, *seen}) == count
