"""A server frees the models that it has replaced."""

import gc
import weakref

import pytest

from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.faults import wait_until
from tests.posting import later_events, post, results

DLDA = Registered("shop", "dlda")


@pytest.fixture
def no_automatic_collection():
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()


def test_a_replaced_model_is_freed_with_its_posted_events(
    add_version, serve, small_models, no_automatic_collection
):
    log = small_models["dlda"][0].log
    for _ in range(3):
        add_version(titles={item: f"the title of {item}" for item in log.items.ids})
    promote(DLDA, "1")
    http, champions = serve()
    post(http, later_events(log, count=50))
    champions.start()
    gc.freeze()  # as `temporec serve` does
    for version in (2, 3):
        assert results(http, ["new-0"])
        model = champions.loaded["dlda"].packaged.model
        parts = [weakref.ref(part) for part in (model, model.log, model.items)]
        del model
        promote(DLDA, str(version))
        wait_until(lambda parts=parts: all(part() is None for part in parts), 20, 0.05)
        assert champions.loaded["dlda"].version == version
