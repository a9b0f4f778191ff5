"""Items and lists as the console shows them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.config.edits import PLAIN_LIST
from pipeline.data.catalogue import Catalogue
from pipeline.data.platforms import named
from pipeline.recommender.recommender import Recommender

# A cell may hold several addresses, in JSON or with a sign between them. The first is shown.
_FIRST_ADDRESS = re.compile(
    r"""[\s\["']*(https?://[^\s"'<>|]+?)(?:[,;]\s*https?://|[,;]?(?:[\s"'|]|$))""", re.I
)


class Card(NamedTuple):
    item: str
    title: str  # its id, if it has none
    picture: str  # an http or https address, or empty


def cards(catalogue: Catalogue, items: Sequence[str]) -> list[Card]:
    rows, pictures = catalogue.ids.lookup(items), [""] * len(items)
    for column in named("picture", catalogue.columns):
        found = (_FIRST_ADDRESS.match(cell) for cell in catalogue.column(column, rows))
        pictures = [
            first or (match[1] if match else "") for first, match in zip(pictures, found, strict=True)
        ]
    return [
        Card(item, title or item, picture)
        for item, title, picture in zip(items, catalogue.titles(items), pictures, strict=True)
    ]


def list_names(model: Recommender) -> dict[str, str]:
    """Return a name for each scenario, and for the list of a request that names none."""
    return {name: name for name in model.scenarios} | {PLAIN_LIST: "Standard list"}
