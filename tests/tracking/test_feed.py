"""A model's answers depend on its version and the store, and not on how the events reached it."""

from contextlib import ExitStack

import numpy as np
import pytest

from pipeline.data.events import as_events
from pipeline.ranking.state import state
from pipeline.serving import feed
from pipeline.serving.champions import Champions
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.posting import later_events

DLDA = Registered("shop", "dlda")
USERS = ["new-0", "new-1", "u03", "nobody"]


@pytest.fixture
def events(add_version, small_models):
    add_version(), promote(DLDA, "1")
    return later_events(small_models["dlda"][0].log, count=4000)


@pytest.fixture
def start(events):
    def start():
        champions = Champions("shop")
        endings.callback(champions.stop)
        champions.refresh()
        return champions

    with ExitStack() as endings:
        yield start


def lists(champions):
    return champions.loaded["dlda"].packaged.model.recommend(USERS).to_dict("list")


def in_one_go(store):
    model = DLDA.load(DLDA.champion()).model
    for page in store.pages():
        model.update(page.log)
    return model.recommend(USERS).to_dict("list")


@pytest.mark.parametrize("seed", range(4))
def test_late_events_pages_and_requests_between_them_change_nothing(seed, start, events, monkeypatch):
    rng, workers = np.random.default_rng(seed), [start(), start()]
    if seed % 2:
        kinds = rng.choice(["", "impression", "view", "refund"], len(events), p=[0.4, 0.4, 0.1, 0.1])
        events = [event | {"event": str(kind)} for event, kind in zip(events, kinds, strict=True)]
    firsts = np.arange(0, len(events), 100)
    for first in firsts[np.argsort(firsts + rng.exponential(1000, len(firsts)))]:
        monkeypatch.setattr(feed, "_PAGE", int(rng.integers(20, 400)))
        poster, other = (workers[at] for at in rng.permutation(2))
        poster.feed.post(as_events(events[first : first + rng.integers(100, 300)], None))
        if rng.random() < 0.3:
            other.feed.poll()
        if rng.random() < 0.5:
            other.feed.hits.note("dlda", lists(other)["user"], lists(other)["item"], 0)
    for worker in workers:
        worker.feed.poll()
    assert [lists(each) for each in (*workers, start())] == [in_one_go(workers[0].feed.store)] * 3


def test_a_model_that_failed_half_way_through_a_page_is_loaded_again(start, events, monkeypatch):
    def failing(*arguments):
        raise MemoryError

    worker = start()
    with monkeypatch.context() as patch:
        patch.setattr(state, "count", failing)
        assert worker.feed.post(as_events(events[:400], None)) == 400
    assert "cannot take events" in worker.feed.problem
    worker.feed.poll(), worker.refresh()
    assert lists(worker) == in_one_go(worker.feed.store) and not worker.feed.problem
