"""Makes, lists and undoes editors' changes."""

from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, cast, get_args

from starlette.responses import Response

from pipeline.config.edits import EVERY_LIST, Action, Edit, edits_in
from pipeline.config.scenarios import MAX_LENGTH
from pipeline.data.catalogue import EMPTY
from pipeline.data.clock import now
from pipeline.data.log import UNKNOWN
from pipeline.data.posted.edits import Recorded
from pipeline.data.units import DAY, SECOND
from pipeline.errors import InputError
from pipeline.recommender.recommender import Recommender
from pipeline.serving.console.cards import Card, cards, list_names
from pipeline.serving.console.visits import Visit, address

_ENDED = 100
_STRONGEST_BOOST, _MOST_YEARS = 1000, 10


class Change(NamedTuple):
    recorded: Recorded
    card: Card
    words: str
    is_overruled: bool  # by a newer change


def show(visit: Visit) -> Response:
    return visit.page("changes", **listed(visit))


def listed(visit: Visit, item: str | None = None) -> dict[str, list[Change]]:
    """Return the changes that hold and those that have ended, of one item or of all, the newest first."""
    champions = visit.service.champions
    catalogue = next((each.packaged.model.catalogue for each in champions.loaded.copy().values()), EMPTY)
    every = champions.edits.in_force()
    overruled = _overruled(every)

    def shown(records: list[Recorded]) -> list[Change]:
        items = cards(catalogue, [each.edit.item for each in records])
        return [
            Change(each, card, _worded(each.edit), each.time in overruled)
            for each, card in zip(records, items, strict=True)
        ]

    in_force = [each for each in reversed(every) if item in (None, each.edit.item)]
    return {"in_force": shown(in_force), "ended": shown(champions.edits.ended(_ENDED, item))}


def add(visit: Visit) -> Response:
    champions, edit = visit.service.champions, _edit(visit, visit.champion().packaged.model)
    made = champions.edits.add(edit, visit.editor)
    champions.follow_edits()
    return visit.redirect(address("item", item=edit.item, user=visit.field("user"), made=made))


def undo(visit: Visit) -> Response:
    champions = visit.service.champions
    champions.edits.undo(_whole(visit.field("change"), "The change's number", 1, now() * 2), visit.editor)
    champions.follow_edits()
    return visit.redirect(visit.here)


def _overruled(oldest_first: list[Recorded]) -> set[int]:
    """Return the ids of the pins and boosts that give way to a newer one, in at least one list."""
    raising = [each for each in oldest_first if each.edit.action != "block"]
    edits, newest = [each.edit for each in raising], {each.edit: each.time for each in raising}
    beaten: set[Edit] = set()
    for scenario in {edit.scenario for edit in edits}:
        holding = edits_in(edits, scenario)
        by_place = {edit.amount: edit for edit in holding if edit.action == "pin"}
        winners = {*by_place.values(), *(edit for edit in holding if edit.action == "boost")}
        beaten |= {edit for edit in edits if edit.scenario in (EVERY_LIST, scenario)} - winners
    return {each.time for each in raising if each.edit in beaten or each.time != newest[each.edit]}


def _edit(visit: Visit, model: Recommender) -> Edit:
    item, action, scenario = visit.field("item"), visit.field("action"), visit.field("list")
    if model.items.lookup([item])[0] == UNKNOWN:
        raise InputError("There is no such item.")
    if action not in get_args(Action):
        raise InputError("Please choose whether to block, pin or boost the item.")
    if scenario not in (EVERY_LIST, *list_names(model)):
        raise InputError("There is no such list any more. Please choose another.")
    amount = 0
    if action == "pin":
        longest = model.scenarios[scenario].n if scenario in model.scenarios else MAX_LENGTH
        amount = _whole(visit.field("place"), "The place in this list", 1, longest)
    if action == "boost":
        amount = _whole(visit.field("factor"), "The boost", 2, _STRONGEST_BOOST)
    return Edit(item, cast(Action, action), amount, scenario, _end_of(visit.field("until")))


def _whole(text: str, name: str, least: int, most: int) -> int:
    if not (text.isdecimal() and least <= int(text) <= most):
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}.")
    return int(text)


def _end_of(text: str) -> int:
    """Return the last microsecond of a day in UTC."""
    today = datetime.now(UTC).date()
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise InputError(f"Please give the last day as a date, such as {today}.") from None
    if not today <= day <= today + timedelta(days=366 * _MOST_YEARS):
        raise InputError(f"The last day must be today or later, and within {_MOST_YEARS} years.")
    return int(datetime.combine(day, time.min, UTC).timestamp()) * SECOND + DAY - 1


def _worded(edit: Edit) -> str:
    what = {
        "block": "Blocked",
        "pin": f"Pinned to place {edit.amount}",
        "boost": f"Boosted {edit.amount} times",
    }
    where = "every list" if edit.scenario == EVERY_LIST else edit.scenario or "the standard list"
    return f"{what[edit.action]} in {where}"
