"""Outlines a log and the last accepted snapshot, reading each part that they share only once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.data.parts import Part, PartedLog
from pipeline.data.times import RECENT, is_placeholder, latest_plausible
from pipeline.data.validation.measures import Repeats, most_repeated
from pipeline.data.validation.outline import Outline, Piece

Impressions = Callable[[EventLog], Array]


class Outlines(NamedTuple):
    """One log without its guests. They get no lists, so can neither make up for few users nor stop a run."""

    whole: Outline
    actions: Outline  # without impressions, apart from those whose times the checks must refuse


class Survey(NamedTuple):
    log: Outlines
    previous: Outlines
    repeats: Repeats  # the worst in any one part of the log
    has_recent_times: bool  # Only such a log can have placeholders for times.


def survey(log: PartedLog, previous: PartedLog, impressions: Impressions | None) -> Survey:
    """Return the outlines of both logs. `impressions` tells which events are impressions."""
    with_ids, repeats = bool(previous), Repeats()
    now, before = (Outlines(Outline(len(x), with_ids), Outline(len(x), with_ids)) for x in (log, previous))
    is_recent = bool(log) and 2 * log.events_between(RECENT, log.parts[-1].last) > len(log)

    def actions(events: EventLog) -> EventLog:
        if impressions is None or not (left_out := impressions(events)).any():
            return events
        is_refused = (events.time > latest_plausible()) | (is_placeholder(events.time) & is_recent)
        return events.take(np.flatnonzero(~left_out | is_refused))

    shared = ({part.digest for part in log.parts} & {part.digest for part in previous.parts}) - {None}
    work = [(part, [now, before] if part.digest in shared else [now]) for part in log.parts]
    work += [(part, [before]) for part in previous.parts if part.digest not in shared]
    for part, takers in sorted(work, key=lambda each: each[0].first):
        source = log if takers[0] is now else previous
        pieces = _pieces(part, actions, keep=len(source.parts) == 1)
        for outlines in takers:
            for outline, piece in zip(outlines, pieces, strict=False):
                outline.add(piece)
        if source is log and len(pieces) > 1:
            repeats = max(repeats, most_repeated(pieces[1].log), key=lambda each: each.events)
    return Survey(now, before, repeats, is_recent)


def _pieces(part: Part, actions: Callable[[EventLog], EventLog], keep: bool) -> list[Piece]:
    """Return the part's pieces for `Outlines`, as far as they have events. `keep` holds them in memory."""

    def piece(events: EventLog, load: Callable[[], EventLog]) -> Piece:
        return Piece(events, Part.of(events).load if keep else load, part.digest)

    if not len(events := part.load().without_guests()):
        return []
    whole = piece(events, lambda: part.load().without_guests())
    if (done := actions(events)) is events:
        return [whole, whole]
    return [whole, piece(done, lambda: actions(part.load().without_guests()))] if len(done) else [whole]
