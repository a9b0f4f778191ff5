"""What a web page may see of an answer. Whatever is not named here is left out."""

from typing import Any

from pipeline.ranking.reasons import Reason
from pipeline.serving.service import Service

_KEYS = ("model", "version", "results", "lists", "accepted", "new", "unknown_lists")
# A score is left out, as it would give away a boost, and so the catalogue's columns behind that.
_COLUMNS = frozenset(("user", "item", "similar", "rank", "source", "title", "list", "arm", *Reason._fields))


def public_answer(service: Service, answer: dict[str, Any]) -> dict[str, Any]:
    """Return the answer without all that a page may not see. Its rows are changed in place."""
    rows = rows_in(answer)
    # A page chooses the `item` that a reason names, and could so read the title of an embargoed one.
    barred = _barred(service, {item for row in rows if (item := row.get("reason_item"))})
    for row in rows:
        for name in row.keys() - _COLUMNS:
            del row[name]
        if row.get("reason_item") in barred:
            row |= Reason()._asdict()
    return {name: value for name, value in answer.items() if name in _KEYS}


def rows_in(answer: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of all of an answer's lists."""
    return [row for rows in (answer.get("results", ()), *answer.get("lists", {}).values()) for row in rows]


def _barred(service: Service, items: set[str]) -> set[str]:
    """Return those of these items that the standing rules keep out of lists."""
    models = [each.packaged.model for each in list(service.champions.loaded.values())] if items else []
    return {item for model in models for item in model.barred(list(items))}
