"""Puts a version that MLflow loaded under its name's current catalogue and rules, where it finds them."""

import logging
from collections.abc import Callable
from contextlib import closing

from pipeline.config.models import trained_models
from pipeline.data.posted.edits import EditStore
from pipeline.data.posted.items import ItemStore
from pipeline.data.secrets import scrub
from pipeline.recommender.recommender import Recommender
from pipeline.shop.following import Following
from pipeline.store import Store
from pipeline.tracking import records

_AS_STORED = "This version answers under the stock and rules that it was stored with."
_CURE = "Set TEMPOREC_HOME or TEMPOREC_STORE, and MLflow's address, as they are for its runs."
log = logging.getLogger(__name__)


def shop_follower(run_id: str, model: Recommender) -> Callable[[], None]:
    """Return a function that takes what is new. A fault is logged, and the model answers as it last did."""
    try:
        name = _name_of(run_id)
    except Exception as error:
        log.warning("%s %s", _AS_STORED, scrub(str(error), Store().url))
        return lambda: None
    if name is None:
        log.warning("%s %s", _AS_STORED, _CURE)
        return lambda: None
    shop = Following(name, model)

    def follow() -> None:
        for step in (follow_posts, follow_edits, shop.follow_visitors, shop.follow_edition):
            try:
                problem = step()
            except Exception as error:
                problem = scrub(str(error), Store().url)
            if problem:
                log.warning(
                    "The catalogue, the users or the rules of %s may be out of date. %s", name, problem
                )

    def follow_posts() -> None:
        with closing(ItemStore(name)) as items:
            shop.follow_posts(items)

    def follow_edits() -> None:
        with closing(EditStore(name)) as edits:
            shop.follow_edits(edits)

    return follow


def _name_of(run_id: str) -> str | None:
    """Return the name in the store that has a version from this run. Another's stock must not be used."""
    for name in Store().list("snapshots"):
        for model in trained_models():
            if any(version.run_id == run_id for version in records.versions(f"{name}-{model}")):
                return name
    return None
