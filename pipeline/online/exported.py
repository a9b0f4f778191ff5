"""Gives exported lists their ids.

Most exported lists are never shown, so they are not logged. Each id names its model and version instead.
"""

import re
import secrets
from collections.abc import Iterable, Iterator

import pandas as pd

from pipeline.data.list_ids import time_in
from pipeline.online.served import Served

SCENARIO = "export"
_ID = re.compile(rf"{SCENARIO}\.(\w+)\.(\d+)\.[0-9a-f]{{12}}\.\d+")


def with_list_ids(
    blocks: Iterable[pd.DataFrame], model: str, version: int, owner: str = "user"
) -> Iterator[pd.DataFrame]:
    """Yield the blocks with the columns `list`, `version` and `time`. Each `owner` has one list."""
    time = pd.Timestamp.now("UTC").floor("s").as_unit("us")
    for block in blocks:
        numbers = pd.Series(pd.factorize(block[owner])[0], block.index).astype("str")
        ids = f"{SCENARIO}.{model}.{version}.{secrets.token_hex(6)}." + numbers
        yield block.assign(list=ids, version=version, time=time)


def is_made_here(list_id: str) -> bool:
    """Tell whether temporec gave this id to a list that it served or exported."""
    return time_in(list_id) is not None or bool(_ID.fullmatch(list_id))


def unlogged_list(list_id: str) -> Served:
    """Return all that an id tells of its list: the model and version of an export, and otherwise nothing."""
    match = _ID.fullmatch(list_id)
    scenario, model, version = (SCENARIO, match[1], match[2]) if match else ("", "", "")
    return Served(list_id, "", 0, scenario, model, version, "", "", ())
