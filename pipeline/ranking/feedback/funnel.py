"""Recognises a shop's funnel: a log in which users look at items, and then buy some of them."""

import numpy as np
import pandas as pd

from pipeline.data.log import Array, EventLog
from pipeline.ranking.feedback.event_types import Meaning, meaning_of

_FEWEST_CONVERSIONS = 10
_LEAST_CONVERSION_RATE = 0.001  # A publisher's few subscriptions do not make it a shop.
_LEAST_SHARE_PRECEDED = 0.02


def funnel_targets(log: EventLog, interest: Array) -> tuple[str, ...]:
    """Return the types at the funnel's deep end: purchases, or else carts. A log without a funnel has none.

    Names and contents must agree, so some of those events must follow the user's own look at the item.
    `interest` says which events show interest.
    """
    if log.event is None:
        return ()
    names, codes = log.event.vocabulary.ids, log.event.codes
    meanings = np.array([meaning_of(name) for name in names])
    for deep, shallow in ((Meaning.PURCHASE, [Meaning.VIEW, Meaning.CART]), (Meaning.CART, [Meaning.VIEW])):
        conversions = interest & (meanings == deep)[codes]
        if conversions.sum() >= max(_FEWEST_CONVERSIONS, _LEAST_CONVERSION_RATE * interest.sum()):
            looks = interest & np.isin(meanings, np.array(shallow))[codes]
            is_funnel = _share_preceded(log, conversions, looks) >= _LEAST_SHARE_PRECEDED
            return tuple(names[np.unique(codes[conversions])]) if is_funnel else ()
    return ()


def _share_preceded(log: EventLog, conversions: Array, looks: Array) -> float:
    """Return the share of `conversions` whose user had looked at the item by then."""
    pair = log.user.astype(np.int64) << 32 | log.item
    first_look = pd.Series(log.time[looks]).groupby(pair[looks]).min()
    return float(np.mean(first_look.reindex(pair[conversions]).to_numpy() <= log.time[conversions]))
