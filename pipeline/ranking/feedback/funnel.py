"""Recognises a shop's funnel: a log in which users look at items, and then buy some of them."""

import numpy as np
import pandas as pd

from pipeline.data.log import SECOND, Array, EventLog
from pipeline.ranking.feedback.event_types import Meaning, meaning_of

_FEWEST_CONVERSIONS = 10
_LEAST_CONVERSION_RATE = 0.001  # A publisher's few subscriptions do not make it a shop.
_LEAST_SHARE_PRECEDED = 0.02
# Without a telling name, a type must show more: that it mostly follows a look, and often a while later.
# A like or a comment comes within minutes.
_LEAST_SHARE_PRECEDED_UNNAMED, _LEAST_SHARE_LATER, _LATER = 0.4, 1 / 3, 3600 * SECOND


def funnel_targets(log: EventLog, interest: Array) -> tuple[str, ...]:
    """Return the types at the funnel's deep end, or none if the log is no funnel.

    They are the first of these that the log has: purchases by their name, a type of an unknown name that
    behaves like them, checkouts, and carts. `interest` says which events show interest.
    """
    if log.event is None:
        return ()
    names, codes = log.event.vocabulary.ids, log.event.codes
    meanings, counts = (
        np.array([meaning_of(name) for name in names]),
        np.bincount(codes, interest, len(names)),
    )
    enough = max(_FEWEST_CONVERSIONS, _LEAST_CONVERSION_RATE * interest.sum())

    def waits(deep: Array, shallow: Array) -> Array:
        return _waits(log, interest & deep[codes], interest & shallow[codes])

    looks = np.isin(meanings, [Meaning.VIEW, Meaning.CART])
    for meaning in (Meaning.PURCHASE, Meaning.OTHER, Meaning.CHECKOUT, Meaning.CART):
        deep = (meanings == meaning) & (counts > 0)
        if meaning is Meaning.OTHER:
            for code in np.flatnonzero(deep & (counts >= enough) & (counts < counts.max()) & (names != "")):
                own = np.arange(len(names)) == code
                if _is_like_a_purchase(waits(own, ~own)):
                    return (names[code],)
        elif counts[deep].sum() >= enough:
            shallow = (looks | (meanings == Meaning.OTHER)) & ~deep
            return tuple(names[deep]) if np.mean(waits(deep, shallow) >= 0) >= _LEAST_SHARE_PRECEDED else ()
    return ()


def _waits(log: EventLog, conversions: Array, looks: Array) -> Array:
    """Return for each conversion the time since its user first looked at the item, or NaN if they
    never did.
    """
    pair = log.user.astype(np.int64) << 32 | log.item
    first_look = pd.Series(log.time[looks]).groupby(pair[looks]).min()
    return np.asarray(log.time[conversions] - first_look.reindex(pair[conversions]).to_numpy())


def _is_like_a_purchase(waits: Array) -> bool:
    preceded = np.mean(waits > 0)
    return bool(
        preceded >= _LEAST_SHARE_PRECEDED_UNNAMED and np.mean(waits > _LATER) >= _LEAST_SHARE_LATER * preceded
    )
