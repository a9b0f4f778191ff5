"""Which posted ratings do not fit their log.

Nobody can mend a stored event, so a rating that failed validation would stop every later run. A server
refuses those that it can tell, and a run sets aside the rest.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.data.faults import OFF_SCALE
from pipeline.data.log import Array, EventLog
from pipeline.data.parts import PartedLog
from pipeline.data.posted.chunks import History
from pipeline.data.posted.overlap import held_by_parts
from pipeline.data.validation.continuity import scale_shares
from pipeline.data.validation.measures import rating_bounds
from pipeline.data.validation.outline import Outline
from pipeline.errors import InputError

# The bound of the check "keeps its rating scale" in expectations/continuity.json.
_MOST_OFF_SCALE = 0.05
# Fewer ratings than this, in under a hundredth of a new log's events, do not make it a log of ratings.
_FEW_RATINGS = 50
UNRATED = "the event has a rating, and the log has none"
CURES = {
    UNRATED: f"To start using ratings, post {_FEW_RATINGS} or more and run once with --accept-data-change.",
    OFF_SCALE: "If the scale has changed, set rating_scale.",
}
Scale = tuple[float, float]
_ALL, _NONE = (-np.inf, np.inf), (np.inf, -np.inf)


class Fit(NamedTuple):
    allowed: Scale  # the lowest and the highest posted rating that is kept
    reason: str  # why the others are set aside


def require_fitting_ratings(
    ratings: Sequence[float | None], known: EventLog | None, declared: Scale | None = None
) -> None:
    """Raise an InputError that names the first rating of a batch that a run would set aside.

    Args:
        ratings: One for each event, or None.
        known: The champion's log, if there is a champion.
        declared: The server's `rating_scale`, which overrules that log.
    """
    given = {index: rating for index, rating in enumerate(ratings) if rating is not None}
    if not given:
        return
    if declared:
        usual = allowed = declared
    elif known is None:
        return
    elif known.scale is None:
        raise InputError(
            f"events.{min(given)}.rating: The champion's log has no ratings. Leave the rating out, "
            "or set rating_scale to start using ratings."
        )
    else:
        usual = allowed = known.scale
        # Finding the bounds takes a pass over the log, which most batches can do without.
        if min(given.values()) < usual[0] or max(given.values()) > usual[1]:
            allowed = _widened(usual, known)
    for index, rating in given.items():
        if not allowed[0] <= rating <= allowed[1]:
            raise InputError(
                f"events.{index}.rating: {rating:g} is off the scale, {usual[0]:g} to {usual[1]:g}. "
                + CURES[OFF_SCALE]
            )


def fitting_ratings(
    posted: PartedLog,
    history: History,
    known: Outline,
    is_accepted: bool,
    declared: Scale | None,
    whole: Callable[[Scale], PartedLog],
) -> Fit:
    """Return which posted ratings a run can keep.

    Args:
        posted: The posted events.
        history: The log that they follow.
        known: The last accepted snapshot, or else the history.
        is_accepted: Whether `known` is that snapshot.
        declared: The setting `rating_scale`.
        whole: Gives the run's log as it would be without the posted ratings outside a range.
    """

    def count_outside(scale: Scale) -> int:
        return sum(int(outside(log, scale).sum()) for log in posted.logs())

    if not (rated := count_outside(_NONE)):
        return Fit(_ALL, OFF_SCALE)
    are_strays = rated < min(_FEW_RATINGS, (len(posted) + len(history.parts)) / 100)
    if "rating" not in history.fields and (known.sample.rating is None if is_accepted else are_strays):
        return Fit(_NONE, UNRATED)
    if scale := declared or history.declared_scale:
        return Fit(scale, OFF_SCALE)

    allowed = known.sample.scale or _ALL
    if off_scale := count_outside(allowed):
        # A few ratings just past those seen so far show that the scale is wider. Many are another scale.
        wider = _widened(allowed, known.sample)
        near = off_scale - count_outside(wider)
        are_few = near <= 2 or near <= _MOST_OFF_SCALE * _new_ratings(posted, known.log, wider)
        if are_few and _keeps_scale(Outline.of(whole(wider), with_ids=False), known):
            allowed = wider
    # The bounds move as ratings are set aside.
    while True:
        low, high = _bounds(Outline.of(whole(allowed), with_ids=False).sample)
        narrower = max(low, allowed[0]), min(high, allowed[1])
        if count_outside(narrower) == count_outside(allowed):
            return Fit(allowed, OFF_SCALE)
        allowed = narrower


def outside(log: EventLog, scale: Scale) -> Array:
    """Tell for each event whether it has a rating that is off the scale."""
    if log.rating is None:
        return np.zeros(len(log), bool)
    return np.asarray((log.rating < scale[0]) | (log.rating > scale[1]))


def _new_ratings(posted: PartedLog, known: PartedLog, scale: Scale) -> int:
    """Count the posted ratings on the scale that the known log lacks."""
    rated = (log.take(~outside(log, scale)).rated() for log in posted.logs())
    return sum(int(np.sum(~held_by_parts(known, log))) for log in rated)


def _keeps_scale(log: Outline, known: Outline) -> bool:
    return log.sample.rating is None or scale_shares(log, known)[0] <= _MOST_OFF_SCALE


def _widened(scale: Scale, log: EventLog) -> Scale:
    low, high = _bounds(log)
    return min(low, scale[0]), max(high, scale[1])


def _bounds(log: EventLog) -> Scale:
    """Return the lowest and highest rating that validation allows in this log."""
    bounds = rating_bounds(log.without_guests())
    return bounds.get("lowest_rating", -np.inf), bounds.get("highest_rating", np.inf)
