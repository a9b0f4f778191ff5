"""What a run takes its log's events to mean. It is settled once, and a name keeps it from run to run."""

from typing import Any

from pipeline.config.feedback import ALL_TYPES, FeedbackSettings
from pipeline.config.settings import Settings
from pipeline.data.log import EventLog
from pipeline.errors import InputError
from pipeline.ranking.feedback import Feedback, with_funnel
from pipeline.steps import planning
from pipeline.steps.context import Champion


def settle(
    settings: Settings, named: list[str], champions: dict[str, Champion], log: EventLog
) -> tuple[Settings, list[str]]:
    """Return the settings with `exclude_seen` and a funnel's targets decided, and what to tell the user.

    `named` are the keys that the user set for this run.
    """
    earlier, whose = _earlier(settings.name, champions)
    kept = {key: value for key, value in earlier.items() if key not in named}
    settings = settings.changed(kept)
    _require_types(settings, log, kept, whose)

    funnel = () if settings.target_events else with_funnel(log, settings.feedback).target_events
    if funnel and kept.pop("exclude_seen", None) is not None:  # That choice was made for other targets.
        settings = settings.changed({"exclude_seen": "auto"})
    feedback = Feedback.of(log, settings.feedback)
    share, most = feedback.repeat_share(log), feedback.most_repeat_share
    why = f"users come back to an item on a later day {share:.1%} of the time"
    if settings.exclude_seen == "auto":
        side = "at most" if feedback.exclude_seen else "over"
        why = f"Chosen from the log: {why}, which is {side} {most:.0%}"
    elif "exclude_seen" not in kept:
        why = "You set that"
    elif feedback.exclude_seen == (share <= most):
        why = f"Kept from {whose}"
    else:
        why = f"Kept from {whose}, though {why}. Set exclude_seen=auto to choose afresh"
    choice = "leave out" if feedback.exclude_seen else "may repeat"
    setting = f"exclude_seen={str(feedback.exclude_seen).lower()}"
    notes = [f"Lists {choice} what a user has interacted with ({setting}).\n  {why}."]
    notes += [
        f"{key}={','.join(value)}, as for {whose}."
        for key, value in kept.items()
        if key != "exclude_seen" and value
    ]
    if funnel:
        notes.append(
            f"The log is a shop's funnel, so lists predict target_events={','.join(funnel)}."
            "\n  What a user viewed or put in a cart may be listed. target_events=all predicts every type."
        )
    decided = {"exclude_seen": feedback.exclude_seen, "target_events": settings.target_events or funnel}
    return settings.changed(decided), notes + feedback.describe(log)


def _earlier(name: str, champions: dict[str, Champion]) -> tuple[dict[str, Any], str]:
    if champions:
        newest = max(champions.values(), key=lambda champion: champion.read_at)
        return newest.conditions.feedback.flat(), "the champion"
    if last := planning.last_finished(name):
        return FeedbackSettings.among(last.data.params).flat(), "the last run"
    return {}, ""


def _require_types(settings: Settings, log: EventLog, kept: dict[str, Any], whose: str) -> None:
    types = [name for name in log.event.vocabulary.ids if name] if log.event else []
    targets = () if settings.target_events == ALL_TYPES else settings.target_events
    for key, names in (("event_weights", settings.weights), ("target_events", targets)):
        if missing := [name for name in names if name not in types]:
            has = ", ".join(repr(name[:60]) for name in types[:30]) + ", ..." * (len(types) > 30)
            cure = f" The setting is kept from {whose}; {key}=[] clears it." * (key in kept)
            raise InputError(
                f"{key} names the event type {missing[0]!r}, which the log lacks. "
                f"{f'Its types are {has}' if types else 'It has no types; columns.event names their column'}."
                f"{cure}"
            )
