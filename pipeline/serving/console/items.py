"""The search for items, and the page of one item."""

from datetime import UTC, datetime, timedelta

from starlette.exceptions import HTTPException
from starlette.responses import Response

from pipeline.data.exports.stock import is_available
from pipeline.data.ids import as_id
from pipeline.recommender.diagnosis import DEPTH, Diagnosis
from pipeline.recommender.recommender import Recommender
from pipeline.serving.console import changes
from pipeline.serving.console.cards import Card, cards, list_names
from pipeline.serving.console.users import LookedUp, looked_up
from pipeline.serving.console.visits import Visit

_FOUND, _RELATED, _MOST_WORDS = 30, 6, 10
_USUAL_DURATION = timedelta(days=7)
_RELATIONS = {"alike": "Could take its place", "together": "Often chosen with it"}
_CAUSES = {
    "listed": "They do get it, in place {rank}.",
    "unknown": "The item is not known.",
    "stock": "It is out of stock, hidden, or no longer in the catalogue.",
    "blocked": "An editor has blocked it.",
    "rule": "A rule keeps it out: {detail}.",
    "seen": "They have chosen it already, and this list leaves such items out.",
    "capped": "They were shown it too often without taking an interest, so it is held back for now.",
    "no repeat": "This list holds only what they have chosen before.",
    "subject": "This list goes with their last item, which is this one or a variant of it.",
    "no events": "Nobody has chosen it yet, and it got no place as a new item. A pin would show it.",
    "no candidate": "It is not a candidate: too little links it to this user, and it is not popular enough.",
    "variant": "It ranks {rank}, but the list has a variant of it already: {detail}.",
    "limit": "It ranks {rank}, but the list has as many items of its {detail} as a rule allows.",
    "displaced": "It ranks {rank}, but its place went to a pinned or a new item.",
    "rank": "Nothing keeps it out, but it ranks {rank}, and the list is not that long.",
}


def search(visit: Visit) -> Response:
    model = visit.champion().packaged.model
    found, count = model.inspector().search(visit.field("q").split()[:_MOST_WORDS], _FOUND)
    return visit.page("items", found=cards(model.catalogue, found), count=count)


def show(visit: Visit) -> Response:
    model = visit.champion().packaged.model
    item, inspector, catalogue = as_id(visit.field("item"), model.items), model.inspector(), model.catalogue
    if not (figures := inspector.figures(item)):
        raise HTTPException(404, "There is no such item. Please search for it under Items.")
    lists, today = list_names(model), datetime.now(UTC).date()
    user = looked_up(visit) if visit.field("user") else None
    return visit.page(
        "item",
        card=cards(catalogue, [item])[0],
        is_available=is_available(catalogue)[catalogue.ids.lookup([item])[0]],
        figures=figures,
        related={name: _related(model, item, kind) for kind, name in _RELATIONS.items()},
        lists=lists,
        user=user,
        causes=_causes(user, item, lists) if user else {},
        is_newcomer=user and not inspector.history(user.id, 0)[1],
        today=today,
        usual_end=today + _USUAL_DURATION,
        **changes.listed(visit, item),
    )


def _related(model: Recommender, item: str, kind: str) -> list[Card]:
    rows = model.similar_items([item], _RELATED, kind=kind)
    return cards(model.catalogue, rows["similar"][rows["source"] == "model"].tolist())


def _causes(user: LookedUp, item: str, lists: dict[str, str]) -> dict[str, str]:
    inspector = user.version.packaged.model.inspector()
    return {
        name: _worded(inspector.diagnosis(user.id, item, scenario or None))
        for scenario, name in lists.items()
    }


def _worded(found: Diagnosis) -> str:
    rank = f"{found.rank:,}" if found.rank else f"below the first {DEPTH:,}"
    detail = f"item {found.detail}" if found.cause == "variant" else found.detail
    return _CAUSES[found.cause].format(rank=rank, detail=detail)
