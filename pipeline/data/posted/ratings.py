"""Which posted ratings do not fit their log.

Nobody can mend a stored event, so a rating that failed validation would stop every later run. A server
refuses those that it can tell, and a run sets aside the rest.
"""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.config.settings import Settings
from pipeline.data.faults import OFF_SCALE
from pipeline.data.log import Array, EventLog
from pipeline.data.posted.overlap import held_by
from pipeline.data.validation import continuity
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


def require_fitting_ratings(
    ratings: Sequence[float | None], known: EventLog | None, declared: tuple[float, float] | None = None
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
            low, high = _bounds(known)
            allowed = min(low, usual[0]), max(high, usual[1])
    for index, rating in given.items():
        if not allowed[0] <= rating <= allowed[1]:
            raise InputError(
                f"events.{index}.rating: {rating:g} is off the scale, {usual[0]:g} to {usual[1]:g}. "
                + CURES[OFF_SCALE]
            )


def unfitting_ratings(
    posted: EventLog,
    history: EventLog | None,
    previous: EventLog | None,
    settings: Settings,
    whole: Callable[[Array], EventLog],
) -> tuple[str, Array]:
    """Return a reason, and for each posted event whether it must be set aside for its rating.

    Args:
        posted: The posted events, in any order.
        history: The log that they follow.
        previous: The last accepted snapshot.
        settings: The run's settings.
        whole: Gives the run's log as it would be without the posted events that a mask marks.
    """
    aside = np.zeros(len(posted), bool)
    if posted.rating is None:
        return OFF_SCALE, aside
    if settings.accept_data_change:
        previous = None
    if _is_unrated(posted, history, previous):
        return UNRATED, ~np.isnan(posted.rating)
    if scale := settings.rating_scale or (history.declared_scale if history else None):
        return OFF_SCALE, _outside(posted.rating, scale)

    earlier = previous or history
    if earlier and earlier.scale:
        aside = _outside(posted.rating, earlier.scale)
        if aside.any():
            far = aside & _outside(posted.rating, _bounds(earlier))
            new = ~np.isnan(posted.rating) & ~far & ~held_by(earlier, posted)
            # A few ratings just past those seen so far show that the scale is wider. Many are another scale.
            are_few = np.sum(aside & ~far) <= max(2, _MOST_OFF_SCALE * new.sum())
            if are_few and _keeps_scale(whole(far), earlier):
                aside = far
    # The bounds move as ratings are set aside.
    while (log := whole(aside)).rating is not None:
        far = ~aside & _outside(posted.rating, _bounds(log))
        if not far.any():
            break
        aside = aside | far
    return OFF_SCALE, aside


def _is_unrated(posted: EventLog, history: EventLog | None, previous: EventLog | None) -> bool:
    """Return whether the log that the posted events add to is one without ratings."""
    if history and history.rating is not None:
        return False
    if previous:
        return previous.without_guests().rating is None
    return len(posted.rated()) < min(_FEW_RATINGS, (len(posted) + len(history or ())) / 100)


def _keeps_scale(log: EventLog, earlier: EventLog) -> bool:
    measures = continuity.compare(Outline.of(log), Outline.of(earlier), is_posted=True).measures
    return measures.get("off_scale_share", 0) <= _MOST_OFF_SCALE


def _bounds(log: EventLog) -> tuple[float, float]:
    """Return the lowest and highest rating that validation allows in this log."""
    bounds = rating_bounds(log.without_guests())
    return bounds.get("lowest_rating", -np.inf), bounds.get("highest_rating", np.inf)


def _outside(ratings: Array, scale: tuple[float, float]) -> Array:
    return np.asarray((ratings < scale[0]) | (ratings > scale[1]))
