"""Stops a log that would train a wrong model.

`survey` outlines the log part by part. `measures`, `continuity` and `new_events` measure the outline,
and the suites in `expectations/` judge it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.config.reading import DataSettings
from pipeline.config.settings import POSTED
from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.facts import ReadingFacts, share_to_allow
from pipeline.data.log import EventLog, iso_time
from pipeline.data.parts import PartedLog, with_fields
from pipeline.data.times import latest_plausible
from pipeline.data.validation import catalogue, continuity, measures, new_events
from pipeline.data.validation.outline import Outline
from pipeline.data.validation.results import Check, Validation
from pipeline.data.validation.suites import Events, Runner, own_suites
from pipeline.data.validation.survey import Impressions, Survey, survey
from pipeline.shipped import shipped

__all__ = ["Check", "Validation", "validate", "validate_catalogue"]


def validate(
    facts: ReadingFacts,
    log: PartedLog | EventLog,
    settings: DataSettings,
    previous: PartedLog | EventLog | None,
    catalogues: tuple[Catalogue, Catalogue] = (EMPTY, EMPTY),
    champion: Callable[[int, float], Mapping[str, float]] | None = None,
    impressions: Impressions | None = None,
) -> Validation:
    """Runs every check.

    log: the events. Its catalogue, which is that of its parts, is checked too.
    previous: the last accepted snapshot, if there is one.
    catalogues: what `items` gave in this run, and in that one.
    champion: gives the `champion_figures` on the events after a time, with this `activity_ratio`.
    impressions: tells which events of a log are impressions. They may begin, end or be most of the rows, so
        only the checks of times and of swapped columns, and the user's own suites, see them.
    """
    found = survey(_in_parts(log), _in_parts(previous), impressions)
    whole, actions = found.log
    if not actions:
        message = "The log has no event with a user.\nCheck columns.user."
        if whole:
            message = "The log has only impressions.\nAdd what users did, such as their clicks."
        return Validation(checks=[Check(name="enough events", passed=False, message=message)])
    sample = actions.sample
    runner = Runner(
        parameters={
            "latest_time": pd.Timestamp(latest_plausible(), unit="us", tz="UTC"),
            "max_rejected_share": settings.max_rejected_share,
            **measures.rating_bounds(sample),
        },
        words={
            "bad_rows": facts.bad_rows(),
            "share_to_allow": share_to_allow(facts.rejected_share),
            "first_time": iso_time(sample.time[0]),
            "last_time": iso_time(sample.time[-1]),
            "repeated_item": repr(found.repeats.item[:60]),
            "item_share": found.repeats.share,
        },
    )
    checks = _summary_checks(runner, facts, found, settings)
    checks += _event_checks(runner, shipped("expectations") / "events.json", actions)
    for suite in own_suites(settings.suites):
        checks += runner.on_events(suite, _events(whole, EventLog.to_frame))
    if sample.catalogue:
        checks += _catalogue_checks(runner, actions.newest, settings, catalogues)
    if not found.previous.actions:
        return Validation(checks=checks)

    drift = continuity.drift(actions, found.previous.actions)
    new = new_events.measure(actions, found.previous.actions)
    if champion:
        new |= champion(found.previous.whole.end, drift.get("activity_ratio", 1))
    if len(whole) > len(actions) and (share := new_events.misplaced_share(whole, found.previous.whole)):
        new["misplaced_share"] = max(share, new.get("misplaced_share", 0))
    checks += _change_checks(runner, facts, found, new, settings)
    return Validation(checks=checks, drift={name: x for name, x in drift.items() if np.isfinite(x)} | new)


def validate_catalogue(
    log: EventLog, settings: DataSettings, catalogues: tuple[Catalogue, Catalogue]
) -> Validation:
    """Run only the checks of the log's catalogue. The parameters are those of `validate`."""
    return Validation(checks=_catalogue_checks(Runner({}, {}), log.without_guests(), settings, catalogues))


def _in_parts(log: PartedLog | EventLog | None) -> PartedLog:
    return PartedLog.of(log) if isinstance(log, EventLog) else log or PartedLog([])


def _summary_checks(
    runner: Runner, facts: ReadingFacts, found: Survey, settings: DataSettings
) -> list[Check]:
    log, sample = found.log.actions, found.log.actions.sample
    placeholders = log.placeholder_times * found.has_recent_times
    summary = {
        "rejected_share": facts.rejected_share,
        "repeats_by_one_user": found.repeats.events,
        "placeholder_time_share": max(placeholders - 1, 0) / len(log),  # One is a stray, in any log.
        **measures.summarise(sample, settings),
    }
    # Users are named in examples alone, which are kept out of logs and reports.
    rows = {
        "rejected_share": facts.examples,
        "busiest_user_share": [{"user": sample.users.ids[np.bincount(sample.user).argmax()][:200]}],
        "repeats_by_one_user": [{"user": found.repeats.user[:200]}],
    }
    return runner.on_measures(shipped("expectations") / "summary.json", summary, rows)


def _event_checks(runner: Runner, suite: Path, log: Outline) -> list[Check]:
    """Run the suite that bounds times and ratings. The sample has their extremes, so it shows any fault."""
    events = _events(log, _coded_frame)
    checks = runner.on_events(suite, replace(events, count=len(events.sample)), skip_missing=True)
    if all(check.passed for check in checks) or len(events.sample) == events.count:
        return checks
    return runner.on_events(suite, events, skip_missing=True)


def _events(log: Outline, as_frame: Callable[[EventLog], pd.DataFrame]) -> Events:
    parts = log.log.changed(lambda part: with_fields(part, log.sample.fields))
    return Events(len(log), as_frame(log.sample), lambda: map(as_frame, parts.logs()))


def _change_checks(
    runner: Runner, facts: ReadingFacts, found: Survey, new: dict[str, float], settings: DataSettings
) -> list[Check]:
    """Judge how the log continues the last one, and then the figures about its `new` events."""
    (whole, log), previous, folder = found.log, found.previous.actions, shipped("expectations")
    is_posted = facts.source.rpartition(", then ")[2] == POSTED
    # A snapshot without types may hold rows that are now read as impressions.
    change = continuity.compare(log if previous.sample.event else whole, previous, is_posted)
    runner.words.update(change.words | new | {"how_to_mend": _how_to_mend(log, previous, is_posted)})
    changes = runner.on_measures(
        folder / "continuity.json", change.measures, {"held_share": change.lost_examples}
    )
    # Of a log that does not continue the last one, the new events say nothing more.
    if new and all(check.passed for check in changes):
        changes += runner.on_measures(folder / "new_events.json", new, {})
    checks = []
    for check in changes:
        if settings.accept_data_change and not check.passed:
            cause = check.message.partition("\n")[0]
            check = Check(name=check.name, passed=True, waived=True, message=f"Accepted as intended. {cause}")
        checks.append(check)
    return checks


def _catalogue_checks(
    runner: Runner, log: EventLog, settings: DataSettings, catalogues: tuple[Catalogue, Catalogue]
) -> list[Check]:
    if not log.catalogue:
        return []
    figures, examples = catalogue.measure(log, log.catalogue)
    if all(catalogues) and not settings.accept_data_change:
        figures |= catalogue.compare(log, *catalogues)
    return runner.on_measures(shipped("expectations") / "catalogue.json", figures, examples)


def _how_to_mend(log: Outline, previous: Outline, is_posted: bool) -> str:
    """Return what a user can do about faulty new events."""
    end = previous.end
    if not is_posted:
        return f"Mend the rows that came since the last accepted log, which ends at {iso_time(end)}."
    first, last = (np.datetime64(time, "us") for time in (end + 1, log.log.parts[-1].last))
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
