"""News of users that arrives as typed values: their attributes, and their logins."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from pipeline.data.attributes import Attributes, as_attributes
from pipeline.data.events import checked_id
from pipeline.errors import InputError


class UserUpdate(NamedTuple):
    user: str
    attributes: Attributes  # One that is left out stays as it is.
    anonymous: str = ""  # the id under which the user was known before a login
    time: int | None = None  # of that login, in microseconds. By default it is the moment of storing.


def as_user_updates(records: Any) -> list[UserUpdate]:
    """Return what `records` say, or raise an InputError that names the first bad one by its index from 0.

    Each record is a dictionary with `user`, and perhaps `anonymous` and any attributes, where None blanks
    one. They may also be a table, where a missing value changes nothing.
    """
    if isinstance(records, pd.DataFrame):
        rows = records.astype(object).to_dict("records")
        records = [{key: value for key, value in row.items() if pd.isna(value) is not True} for row in rows]
    if not isinstance(records, list | tuple):
        raise InputError("users must be a list of objects, each with a user.")
    updates = []
    for index, record in enumerate(records):
        try:
            updates.append(_update(record))
        except InputError as error:
            raise InputError(f"users.{index}: {error}") from None
    return updates


def _update(record: Any) -> UserUpdate:
    others = dict(record) if isinstance(record, Mapping) else {}
    user, anonymous = (others.pop(key, None) for key in ("user", "anonymous"))
    if user is None or not (user := checked_id(user)):
        raise InputError("It must be an object with a user's id under `user`.")
    return UserUpdate(user, as_attributes(others), "" if anonymous is None else checked_id(anonymous))
