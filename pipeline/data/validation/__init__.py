"""Stops a log that would train a wrong model.

`measures`, `continuity` and `new_events` measure the log, and the suites in `expectations/` judge it.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pipeline.config.reading import DataSettings
from pipeline.config.settings import POSTED
from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.facts import ReadingFacts, share_to_allow
from pipeline.data.log import Array, EventLog, iso_time
from pipeline.data.times import latest_plausible, placeholders
from pipeline.data.validation import catalogue, continuity, measures, new_events
from pipeline.data.validation.results import Check, Validation
from pipeline.data.validation.suites import Runner, own_suites
from pipeline.shipped import shipped

__all__ = ["Check", "Validation", "validate", "validate_catalogue"]


def validate(
    facts: ReadingFacts,
    log: EventLog,
    settings: DataSettings,
    previous: EventLog | None,
    catalogues: tuple[Catalogue, Catalogue] = (EMPTY, EMPTY),
    champion: Mapping[str, float] | None = None,
    impressions: Callable[[EventLog], Array] | None = None,
) -> Validation:
    """Runs every check.

    previous: the last accepted snapshot, if there is one.
    catalogues: what `items` gave in this run, and in that one.
    champion: how it did on the events since that snapshot, as `champion_figures` gives it.
    impressions: tells which events of a log are impressions. They may begin, end or be most of the rows, so
        only the checks of times and of swapped columns, and the user's own suites, see them.
    """
    # Guests get no lists, so they can neither make up for too few users nor stop a run.
    log, previous = log.without_guests(), None if previous is None else previous.without_guests()
    message, whole, whole_before = "The log has no event with a user.\nCheck columns.user.", log, previous
    if impressions and len(log):
        message = "The log has only impressions.\nAdd what users did, such as their clicks."
        log = _without(log, impressions(log))
        previous = previous and (_without(previous, impressions(previous)) or None)
    if not len(log):
        return Validation(checks=[Check(name="enough events", passed=False, message=message)])
    repeats = measures.most_repeated(log)
    runner = Runner(
        parameters={
            "latest_time": pd.Timestamp(latest_plausible(), unit="us", tz="UTC"),
            "max_rejected_share": settings.max_rejected_share,
            **measures.rating_bounds(log),
        },
        words={
            "bad_rows": facts.bad_rows(),
            "share_to_allow": share_to_allow(facts.rejected_share),
            "first_time": iso_time(log.time[0]),
            "last_time": iso_time(log.time[-1]),
            "repeated_item": repr(repeats.item[:60]),
            "item_share": repeats.share,
        },
    )
    folder = shipped("expectations")
    summary = {"rejected_share": facts.rejected_share, "repeats_by_one_user": repeats.events}
    summary |= measures.summarise(log, settings)
    # Users are named in examples alone, which are kept out of logs and reports.
    rows = {
        "rejected_share": facts.examples,
        "busiest_user_share": [{"user": log.users.ids[np.bincount(log.user).argmax()][:200]}],
        "repeats_by_one_user": [{"user": repeats.user[:200]}],
    }
    checks = runner.on_measures(folder / "summary.json", summary, rows)
    checks += runner.on_events(folder / "events.json", _coded_frame(log), skip_missing=True)
    for suite in own_suites(settings.suites):
        checks += runner.on_events(suite, whole.to_frame())
    checks += _catalogue_checks(runner, log, settings, catalogues)
    if previous is None:
        return Validation(checks=checks)

    is_posted = facts.source.rpartition(", then ")[2] == POSTED
    # A snapshot without types may hold rows that are now read as impressions.
    change = continuity.compare(log if previous.event else whole, previous, is_posted)
    new = new_events.measure(log, previous) | dict(champion or {})
    if whole is not log and whole_before:
        for name, share in new_events.measure_misplaced(whole, whole_before).items():
            new[name] = max(share, new.get(name, 0))
    runner.words.update(change.words | new | {"how_to_mend": _how_to_mend(log, previous, is_posted)})
    changes = runner.on_measures(
        folder / "continuity.json", change.measures, {"held_share": change.lost_examples}
    )
    # Of a log that does not continue the last one, the new events say nothing more.
    if new and all(check.passed for check in changes):
        changes += runner.on_measures(folder / "new_events.json", new, {})
    for check in changes:
        if settings.accept_data_change and not check.passed:
            cause = check.message.partition("\n")[0]
            check = Check(name=check.name, passed=True, waived=True, message=f"Accepted as intended. {cause}")
        checks.append(check)
    drift = {name: value for name, value in continuity.drift(log, previous).items() if np.isfinite(value)}
    return Validation(checks=checks, drift=drift | new)


def validate_catalogue(
    log: EventLog, settings: DataSettings, catalogues: tuple[Catalogue, Catalogue]
) -> Validation:
    """Run only the checks of the log's catalogue. The parameters are those of `validate`."""
    return Validation(checks=_catalogue_checks(Runner({}, {}), log.without_guests(), settings, catalogues))


def _without(log: EventLog, is_impression: Array) -> EventLog:
    """Return the log without its impressions, apart from those whose times the checks must refuse."""
    left_out = is_impression & (log.time <= latest_plausible()) & ~placeholders(log.time)
    return log.take(~left_out) if left_out.any() else log


def _catalogue_checks(
    runner: Runner, log: EventLog, settings: DataSettings, catalogues: tuple[Catalogue, Catalogue]
) -> list[Check]:
    if not log.catalogue:
        return []
    figures, examples = catalogue.measure(log, log.catalogue)
    if all(catalogues) and not settings.accept_data_change:
        figures |= catalogue.compare(log, *catalogues)
    return runner.on_measures(shipped("expectations") / "catalogue.json", figures, examples)


def _how_to_mend(log: EventLog, previous: EventLog, is_posted: bool) -> str:
    """Return what a user can do about faulty new events."""
    end = int(continuity.steady_times(previous.time)[-1])
    if not is_posted:
        return f"Mend the rows that came since the last accepted log, which ends at {iso_time(end)}."
    first, last = (np.datetime64(time, "us") for time in (end + 1, int(log.time[-1])))
    return (
        "Posted events cannot be edited, so mend what posts them, and leave these out with the setting "
        f"posted_where = \"timestamp NOT BETWEEN '{first}Z' AND '{last}Z'\"."
    )


def _coded_frame(log: EventLog) -> pd.DataFrame:
    """With ids as categories: Great Expectations hashes the frame, and text would take most of its time."""
    columns: dict[str, Any] = {
        "user": pd.Categorical.from_codes(log.user, pd.Index(log.users.ids)),
        "item": pd.Categorical.from_codes(log.item, pd.Index(log.items.ids)),
        **({} if log.rating is None else {"rating": log.rating}),
        "timestamp": pd.DatetimeIndex(log.time.view("datetime64[us]"), tz="UTC"),
    }
    return pd.DataFrame(columns, copy=False)
