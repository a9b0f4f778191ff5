"""Gives a log's anonymous events to the members who logged in from those ids."""

from dataclasses import replace

import numpy as np

from pipeline.data.log import Coded, EventLog
from pipeline.data.logins import Logins


def under_members(log: EventLog, logins: Logins) -> EventLog:
    """Return the log's rows in the same order, each under its member's id. It is `log` if none changes."""
    if not logins:
        return log
    ids = log.users.ids
    members = [logins.only_member(user) for user in ids]
    shared = np.flatnonzero(np.array([member is None for member in members], bool)[log.user])
    owners = [member or user for member, user in zip(members, ids, strict=True)]
    if not len(shared) and owners == ids.tolist():
        return log
    owners += map(logins.member, ids[log.user[shared]], log.time[shared].tolist())
    codes = log.user.copy()
    codes[shared] = len(ids) + np.arange(len(shared))
    merged = Coded.of([log.users.spelling(owner) for owner in owners]).take(codes)
    return replace(log, users=merged.vocabulary, user=merged.codes)


def joined_log(log: EventLog, logins: Logins) -> EventLog:
    """Do what `under_members` does, and put the rows in a log's usual order, without duplicates."""
    joined = under_members(log, logins)
    return log if joined is log else joined.ordered()
