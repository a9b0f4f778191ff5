"""What a run takes its log's events to mean. It is settled once, and a name keeps it from run to run."""

from typing import Any

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.settings import Settings
from pipeline.data.log import EventLog
from pipeline.errors import InputError
from pipeline.ranking.feedback import REPEAT_SHARE, Feedback
from pipeline.steps import planning
from pipeline.steps.context import Champion


def settle(
    settings: Settings, named: list[str], champions: dict[str, Champion], log: EventLog
) -> tuple[Settings, list[str]]:
    """The settings with `exclude_seen` true or false, and what to tell the user. They set `named`."""
    earlier, whose = _earlier(settings.name, champions)
    kept = {key: value for key, value in earlier.items() if key not in named}
    settings = settings.changed(kept)
    _require_types(settings, log, kept, whose)

    feedback = Feedback.of(log, settings)
    share = feedback.repeat_share(log)
    why = f"users come back to an item on a later day {share:.0%} of the time"
    if settings.exclude_seen == "auto":
        side = "at most" if feedback.exclude_seen else "over"
        why = f"Chosen from the log: {why}, which is {side} {REPEAT_SHARE:.0%}"
    elif "exclude_seen" not in kept:
        why = "You set that"
    elif feedback.exclude_seen == (share <= REPEAT_SHARE):
        why = f"Kept from {whose}"
    else:
        why = f"Kept from {whose}, though {why}. Set exclude_seen=auto to choose afresh"
    choice = "leave out" if feedback.exclude_seen else "may repeat"
    setting = f"exclude_seen={str(feedback.exclude_seen).lower()}"
    notes = [f"Lists {choice} what a user has had ({setting}).\n  {why}."]
    notes += [
        f"{key}={','.join(value)}, as for {whose}."
        for key, value in kept.items()
        if key != "exclude_seen" and value
    ]
    return settings.changed({"exclude_seen": feedback.exclude_seen}), notes + feedback.describe(log)


def _earlier(name: str, champions: dict[str, Champion]) -> tuple[dict[str, Any], str]:
    if champions:
        newest = max(champions.values(), key=lambda champion: champion.read_at)
        return newest.conditions.feedback.flat(), "the champion"
    if last := planning.last_finished(name):
        return FeedbackSettings.among(last.data.params).flat(), "the last run"
    return {}, ""


def _require_types(settings: Settings, log: EventLog, kept: dict[str, Any], whose: str) -> None:
    types = [name for name in log.event.vocabulary.ids if name] if log.event else []
    for key, names in (("event_weights", settings.weights), ("target_events", settings.target_events)):
        if missing := [name for name in names if name not in types]:
            has = ", ".join(repr(name[:60]) for name in types[:30]) + ", ..." * (len(types) > 30)
            cure = f" The setting is kept from {whose}; {key}=[] clears it." * (key in kept)
            raise InputError(
                f"{key} names the event type {missing[0]!r}, which the log lacks. "
                f"{f'Its types are {has}' if types else 'It has no types; columns.event names their column'}."
                f"{cure}"
            )
