"""Items of a shop's log that look like fees or bookkeeping, and not like goods."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.catalogue import EMPTY
from pipeline.data.log import Array, EventLog
from pipeline.data.times import matches

# The whole name, so that a carriage lantern or a book about delivery is none.
_FEE = (
    r"(\w+ ){0,2}(postage|fees?|charges|surcharge|commission)"
    r"|((standard|express|free|next day|international) )?(shipping|delivery|freight)( costs?| charge)?"
    r"|shipping (and )?(handling|protection|insurance)"
    r"|carriage|discount|coupon|adjustment|manual|vat|tax|gift wrap(ping)?"
)
_CODED_SHARE = 0.98


def likely_fees(log: EventLog) -> Array:
    """Their codes, the most common first. People do not rate fees, so a log with ratings has none."""
    if log.rating is not None:
        return np.zeros(0, np.int64)
    catalogue, ids = log.catalogue or EMPTY, pa.array(log.items.ids, pa.string())
    titles = catalogue.text("title", catalogue.ids.lookup(log.items.ids))
    is_fee = _reads_as_fee(ids) | _reads_as_fee(titles)
    if (has_digit := matches(ids, r"\d")).mean() >= _CODED_SHARE:
        # Among stock numbers, a short word is a code that a clerk made up.
        is_fee |= ~has_digit & matches(ids, "^[A-Za-z]{1,4}$") & ~matches(titles, r"\S+ \S+ \S")
    found = np.flatnonzero(is_fee)
    return np.asarray(found[np.argsort(-np.bincount(log.item)[found], kind="stable")])


def _reads_as_fee(names: pa.Array) -> Array:
    words = pc.utf8_trim_whitespace(pc.replace_substring_regex(pc.utf8_lower(names), r"[^\pL\d]+", " "))
    return matches(words, f"^({_FEE})$")
