"""The figures that `catalogue.json` judges."""

import numpy as np

from pipeline.data.catalogue import Catalogue
from pipeline.data.exports.stock import is_available
from pipeline.data.item_columns import numbers_in
from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.data.validation.suites import Examples

_FEWEST_TO_COMPARE = 10


def measure(log: EventLog, catalogue: Catalogue) -> tuple[dict[str, float], dict[str, Examples]]:
    """The figures, and example rows for some."""
    rows, latest = catalogue.ids.lookup(log.items.ids), _latest(log)
    lacking = np.unique(latest[rows[latest] == UNKNOWN])
    prices, typed = catalogue.text("price"), catalogue.typed("price")
    odd = np.flatnonzero(np.isnan(numbers_in(catalogue, "price")) & ~typed.is_missing[typed.codes])
    figures = {
        "available_items": float(is_available(catalogue)[rows].sum()),
        "known_share": known_share(log, catalogue),
        "odd_prices": float(len(odd)),
    }
    return figures, {
        "known_share": [{"item": item[:200]} for item in log.items.ids[lacking[:5]]],
        "odd_prices": [
            {"item": catalogue.ids.ids[at][:200], "price": str(prices[at])[:200]} for at in odd[:5]
        ],
    }


def known_share(log: EventLog, catalogue: Catalogue) -> float:
    """Return the share of the latest events whose items the catalogue has."""
    return float(np.mean(catalogue.ids.lookup(log.items.ids)[_latest(log)] != UNKNOWN))


def compare(log: EventLog, catalogue: Catalogue, previous: Catalogue) -> dict[str, float]:
    """Measure how much of the last catalogue is kept, as a file that was cut short would empty the shop."""
    ids = log.items.ids[np.unique(_latest(log))]
    ids = ids[previous.ids.lookup(ids) != UNKNOWN]
    if len(ids) < _FEWEST_TO_COMPARE:
        ids = previous.ids.ids
    return {"kept_share": float(np.mean(catalogue.ids.lookup(ids) != UNKNOWN))}


def _latest(log: EventLog) -> Array:
    """The items of the last tenth of the events. Older ones may be gone for good."""
    return log.item[-max(len(log) // 10, 1) :]
