"""The small tables that go with a log: users, pairs, titles, trust and tags.

They come in the same forms as logs. Callers expect an answer for each row, so a bad row is an error.
"""

import logging

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pipeline.config.reading import DataSettings
from pipeline.data import columns
from pipeline.data.cells import Cells, gather
from pipeline.data.cleaning import clean_ids, clean_numbers, is_blank
from pipeline.data.facts import show_row
from pipeline.data.log import Array
from pipeline.data.sources import Source
from pipeline.data.times import UNREADABLE, parse_times
from pipeline.errors import InputError


def read_users(source: Source, settings: DataSettings) -> list[str]:
    return list(_ids(_filled(source, columns.USERS, settings), "user"))


def read_item_ids(source: Source, settings: DataSettings) -> list[str]:
    """An allow or deny list, which may be empty."""
    cells = _gathered(source, columns.ITEMS, settings)
    return list(_ids(cells, "item")) if len(cells) else []


def read_pairs(source: Source, settings: DataSettings) -> pd.DataFrame:
    cells = _filled(source, columns.PAIRS, settings)
    pairs = _id_frame(cells, "user", "item")
    if "timestamp" in cells.text and not is_blank(cells.text["timestamp"]).all():
        times, _ = parse_times(cells.text["timestamp"], settings)
        _refuse(cells, times == UNREADABLE, "the timestamp is not a time")
        pairs["timestamp"] = pd.DatetimeIndex(times.view("datetime64[us]"), tz="UTC")
    return pairs


def read_titles(source: Source, settings: DataSettings) -> dict[str, str]:
    """Of several titles for one item, the last."""
    frame = _with_text(_filled(source, columns.TITLES, settings), "title", "item")
    return dict(zip(frame["item"].tolist(), frame["title"].tolist(), strict=True))


def read_tags(source: Source, settings: DataSettings) -> pd.DataFrame:
    return _with_text(_filled(source, columns.TAGS, settings), "tag", "user", "item")


def read_trust(source: Source, settings: DataSettings) -> pd.DataFrame:
    """Weights are 1 where the table has none."""
    cells = _filled(source, columns.TRUST, settings)
    trust = _id_frame(cells, "truster", "trusted")
    weight = clean_numbers(cells.text["weight"]) if "weight" in cells.text else np.ones(len(cells))
    _refuse(cells, np.isnan(weight), "the weight is not a number")
    return trust.assign(weight=weight)


def _gathered(source: Source, layout: columns.Layout, settings: DataSettings) -> Cells:
    cells = gather(source, layout, settings)
    for note in cells.notes:
        logging.getLogger(__name__).warning("%s.", note)
    return cells


def _filled(source: Source, layout: columns.Layout, settings: DataSettings) -> Cells:
    cells = _gathered(source, layout, settings)
    if not len(cells):
        raise InputError(f"{cells.source} is empty. It needs rows of {', '.join(layout.required)}.")
    return cells


def _ids(cells: Cells, role: str) -> Array:
    _refuse(
        cells, np.isin(np.arange(len(cells)), list(cells.malformed)), "it does not fit the table's columns"
    )
    ids = clean_ids(cells.text[role])
    _refuse(cells, ids.blank, f"no {role}")
    for why, rows in ids.faults.items():
        _refuse(cells, rows, f"the {role} id {why}")
    return ids.texts()


def _id_frame(cells: Cells, *roles: str) -> pd.DataFrame:
    return pd.DataFrame({role: _ids(cells, role) for role in roles}, dtype="str")


def _with_text(cells: Cells, role: str, *id_roles: str) -> pd.DataFrame:
    frame = _id_frame(cells, *id_roles)
    frame[role] = pc.utf8_trim_whitespace(cells.text[role]).to_pandas().str.normalize("NFC")
    if (blank := frame[role] == "").any():
        logging.getLogger(__name__).warning("%s: %d row(s) have no %s.", cells.source, blank.sum(), role)
    return frame[~blank].reset_index(drop=True)


def _refuse(cells: Cells, rows: Array, why: str) -> None:
    if rows.any():
        examples = cells.describe(np.flatnonzero(rows)[:3]).assign(reason=why).to_dict("records")
        shown = [show_row({str(key): str(value)[:200] for key, value in row.items()}) for row in examples]
        heading = f"{rows.sum():,} row(s) of {cells.source} cannot be used. Mend or remove them."
        raise InputError("\n  ".join([heading, *shown]))
