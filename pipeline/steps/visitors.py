"""What a run does with users: it joins the histories of those who logged in, and stores their attributes."""

from dataclasses import replace

from pipeline.config.project import with_secrets
from pipeline.config.reading import NO_COLUMN
from pipeline.config.settings import Settings
from pipeline.data.attribute_table import NO_ATTRIBUTES
from pipeline.data.joined_log import joined_log
from pipeline.data.lists import read_user_attributes
from pipeline.data.log import UNKNOWN, EventLog
from pipeline.data.names import listed
from pipeline.data.posted.users import posted_logins
from pipeline.data.reading import Reading
from pipeline.data.spill import spilled
from pipeline.shop.visitors import publish_table
from pipeline.steps.forgotten import forgotten_users
from pipeline.tracking.lock import name_lock
from pipeline.words import counted


def with_logins(reading: Reading, name: str) -> Reading:
    """Return the reading as if its anonymous events had been recorded under their members' ids."""
    if not (logins := posted_logins(name)):
        return reading
    before, after = set[str](), set[str]()

    def under_members(log: EventLog) -> EventLog:
        joined = joined_log(log, logins)
        before.update(log.users.ids[joined.users.lookup(log.users.ids) == UNKNOWN])
        after.update(joined.users.ids[~joined.is_guest])
        return joined

    parts = spilled(map(under_members, reading.parts.logs()))
    note = f"Joined to members by logins: {counted(len(before - after), 'anonymous id')}"
    return replace(reading, parts=parts, notes=[*reading.notes, *[note] * bool(before)])


def take_attributes(settings: Settings, log: EventLog) -> list[str]:
    """Store the table that `user_attributes` names, if it names one, and return notes for the user."""
    if not (source := settings.user_attributes):
        return []
    is_cleared = source == NO_COLUMN
    table = NO_ATTRIBUTES if is_cleared else read_user_attributes(with_secrets(source), settings, log.users)
    with name_lock(settings.name):
        table = table.without(forgotten_users(settings.name))
        publish_table(settings.name, table)
    if is_cleared:
        return ["The table of user attributes is cleared."]
    known = int((log.users.lookup(table.users.ids) != UNKNOWN).sum())
    return [
        f"Attributes of {counted(len(table), 'user')}, {known:,} of them in the log: {listed(table.names)}."
    ]
