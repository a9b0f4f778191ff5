"""The page of one user: their history and their lists, from one version or from two."""

from typing import NamedTuple

from mlflow.exceptions import MlflowException
from starlette.responses import Response

from pipeline.data.ids import as_id
from pipeline.errors import InputError, RunError
from pipeline.online.experiment import BASELINE, CHALLENGER, CHAMPION
from pipeline.ranking.feedback.event_types import Meaning
from pipeline.recommender.recommender import Recommender
from pipeline.recommender.requests import ListRequest
from pipeline.serving.console.cards import Card, cards, list_names
from pipeline.serving.console.sources import unless_failing
from pipeline.serving.console.visits import Visit
from pipeline.serving.held import Loaded
from pipeline.tracking.registry import Registered

_EXAMPLES, _HISTORY = 12, 30
_DEEDS = {
    Meaning.VIEW: "Viewed",
    Meaning.CART: "Put in the basket",
    Meaning.CHECKOUT: "Took to the checkout",
    Meaning.PURCHASE: "Bought",
    Meaning.NEGATIVE: "Disliked or returned",
}
_ARM_NOTES: dict[tuple[str, ...], str] = {
    (CHAMPION,): "",
    (CHALLENGER,): "This user is in the experiment, and gets the lists of the version on trial.",
    (BASELINE,): "This user is among those who always get popular items, to show what the lists earn.",
    (CHAMPION, CHALLENGER): "This user is in the experiment. On the site, their lists may also hold items "
    "from the version on trial, which this page leaves out.",
}


class LookedUp(NamedTuple):
    id: str
    version: Loaded  # the one that makes their lists
    note: str  # why that is not simply the champion


class Entry(NamedTuple):
    card: Card
    reason: str


def show(visit: Visit) -> Response:
    model, champions = visit.champion().packaged.model, visit.service.champions
    inspector = model.inspector()
    if not visit.field("user"):
        forgotten = champions.feed.store.forgotten()
        examples = [user for user in inspector.latest_users(_EXAMPLES) if user not in forgotten]
        return visit.page("users", examples=examples)
    user = looked_up(visit)
    events, count = inspector.history(user.id, _HISTORY)
    deeds = [
        _DEEDS.get(event.meaning, "Showed interest") if event.rating is None else f"Rated {event.rating:g}"
        for event in events
    ]
    versions = [user.version, *_compared(visit)]
    return visit.page(
        "user",
        user=user,
        history=list(
            zip(cards(model.catalogue, [event.item for event in events]), deeds, events, strict=True)
        ),
        count=count,
        versions=versions,
        choices=unless_failing(lambda: _choices(visit, user.version)) or {},
        lists=[
            (name, [_entries(each.packaged.model, user.id, scenario) for each in versions])
            for scenario, name in list_names(model).items()
        ],
    )


def looked_up(visit: Visit) -> LookedUp:
    """Return the user whom the visit asks about. A model may still hold one who was just forgotten."""
    user = as_id(visit.field("user"))
    if user in visit.service.feed.store.forgotten():
        raise InputError("This user was erased on request, so there is nothing to show.")
    visit.service.champions.follow_edits()  # Another worker may have taken a change a moment ago.
    sources = visit.service.arms.sources(*visit.kind_and_champion(), user)
    return LookedUp(user, sources[0].loaded, _ARM_NOTES[tuple(source.arm for source in sources)])


def _entries(model: Recommender, user: str, scenario: str) -> list[Entry]:
    """Ask the model itself, so that nothing is logged and no experiment takes part."""
    columns = model.answer_lists(ListRequest.of(users=[user], scenario=scenario or None, reasons=True))
    return list(map(Entry, cards(model.catalogue, columns["item"].tolist()), columns["reason_text"]))


def _choices(visit: Visit, shown: Loaded) -> dict[str, str]:
    """Return a name for each version but the one that is shown, the newest first."""
    champions, found = visit.service.champions, {}
    main_kind, _ = visit.kind_and_champion()
    for kind in champions.models:
        registered = Registered(champions.name, kind)
        champion = " (the champion)" if kind == main_kind else " (another model's champion)"
        held = {champion: champions.loaded.get(kind), " (on trial)": champions.challengers.get(kind)}
        roles = {loaded.version: role for role, loaded in held.items() if loaded}
        is_own = registered.title == shown.title and shown is not champions.baselines.get(kind)
        for version in reversed(registered.versions()):
            number, note = version.number, " (popular items)" * bool(version.baseline)
            if not (is_own and number == shown.version):
                note += roles.get(number, "")
                found[f"{kind}:{number}"] = f"Version {number} of {registered.title}{note}"
    return found


def _compared(visit: Visit) -> list[Loaded]:
    if not visit.field("compare"):
        return []
    kind, _, number = visit.field("compare").partition(":")
    if kind not in visit.service.champions.models or not number.isdecimal():
        raise InputError("There is no such version. Please choose one from the list.")
    try:
        return [visit.service.champions.preview(kind, int(number))]
    except MlflowException:
        raise RunError("MLflow, which keeps the versions, does not answer.") from None
