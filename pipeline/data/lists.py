"""The small tables that go with a log: users, pairs, the catalogue, trust and tags.

They come in the same forms as logs. Callers expect an answer for each row, so a bad row is an error.
Given the log's ids, a reader finds its key column by them, and refuses a table that holds none.
"""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import NO_COLUMN, DataSettings
from pipeline.config.rules import RuleSettings, deny_file
from pipeline.data import columns
from pipeline.data.attribute_table import AttributeTable
from pipeline.data.catalogue import Catalogue
from pipeline.data.cells import Cells, gather
from pipeline.data.cleaning import clean_ids, clean_numbers, clean_texts, is_blank
from pipeline.data.exports.layout import catalogue_layout, no_such_column, positions_of
from pipeline.data.exports.rows import catalogue_of_export
from pipeline.data.exports.stock import AVAILABLE, availability
from pipeline.data.exports.variants import VARIANT_OF
from pipeline.data.facts import error_with_rows
from pipeline.data.log import Array, EventLog, Vocabulary
from pipeline.data.names import folded
from pipeline.data.platforms import named
from pipeline.data.sources import Source
from pipeline.data.times import UNREADABLE, parse_times
from pipeline.data.vectors import cells as vector_cells
from pipeline.errors import InputError


def read_users(source: Source, settings: DataSettings, known: Vocabulary | None = None) -> list[str]:
    """A column that is called `user` may hold newcomers alone."""
    return list(_read(source, columns.USERS, settings, user=known)[1]["user"])


def read_user_attributes(
    source: Source, settings: DataSettings, known: Vocabulary | None = None
) -> AttributeTable:
    """Return a table with a column of users' ids, and any others. An error quotes none of its cells."""
    try:
        cells, frame = _read(source, replace(columns.USERS, keeps_all=True), settings, user=known)
    except InputError as error:
        raise InputError(error.stored) from None
    if not cells.whole.others:
        raise InputError(
            f"{cells.source} has no column beside the users' ids. Give it a header and attributes."
        )
    is_named = (frame["user"] != "").to_numpy()
    others = {name: column.filter(is_named) for name, column in cells.whole.others.items()}
    return AttributeTable.of(frame["user"].to_numpy(object)[is_named], others)


def read_item_ids(source: Source, settings: DataSettings, known: Vocabulary | None = None) -> list[str]:
    """An allow or deny list, which may be empty."""
    return list(_read(source, columns.ITEMS, settings, item=known)[1]["item"])


def read_rules(settings: RuleSettings, reading: DataSettings, known: Vocabulary | None) -> RuleSettings:
    """With the ids in place of a file that `deny` names."""
    file = deny_file(settings.deny)
    if file is None:
        return settings
    return settings.model_copy(update={"deny": tuple(read_item_ids(file, reading, known))})


def read_pairs(
    source: Source, settings: DataSettings, users: Vocabulary | None = None, items: Vocabulary | None = None
) -> pd.DataFrame:
    cells, pairs = _read(source, columns.PAIRS, settings, user=users, item=items)
    if "timestamp" in cells.whole.text and not is_blank(cells.whole.text["timestamp"]).all():
        times, _ = parse_times(cells.whole.text["timestamp"], settings)
        _refuse(cells, times == UNREADABLE, "the timestamp is not a time")
        pairs["timestamp"] = pd.DatetimeIndex(times.view("datetime64[us]"), tz="UTC")
    return pairs


def read_catalogue(source: Source, settings: DataSettings, known: Vocabulary | None = None) -> Catalogue:
    """Return the catalogue in a shop's export, or in any table with a column of ids."""
    cells, frame = _read(source, catalogue_layout(settings.catalogue.columns), settings, item=known)
    roles = {role: folded(name.split(" / ")[0]) for role, name in cells.columns.items()}
    found = {name: cells.whole.text[role] for role, name in roles.items()} | cells.whole.others
    chosen = {
        role: _chosen_column(cells, role, wanted)
        for role, wanted in settings.catalogue.columns
        if wanted and role in (AVAILABLE, VARIANT_OF, vector_cells.VECTOR)
    }
    if (stock := chosen.get(AVAILABLE, AVAILABLE)) in found:
        _refuse(cells, np.isnan(availability(found[stock])), f"{stock} is neither true nor false")
    notes: list[str] = []
    table = {name: clean_texts(column) for name, column in found.items()}
    _settle_vectors(cells, table, roles, chosen.get(vector_cells.VECTOR), notes)
    catalogue = catalogue_of_export(frame["item"].to_numpy(), table, roles, chosen, known, notes)
    if blanks := int((frame["item"] == "").sum()):
        notes.append(f"Passed over {blanks:,} row(s) that have no {cells.columns['item']!r}")
    for note in notes:
        logging.getLogger(__name__).warning("%s: %s.", cells.source, note)
    return catalogue.declared(settings.catalogue.types)


def _settle_vectors(
    cells: Cells, table: dict[str, pa.Array], roles: dict[str, str], chosen: str | None, notes: list[str]
) -> None:
    """Check the column of vectors, if there is one, and put it among the `roles`. `none` drops it."""
    for name in vector_cells.NAMES if chosen in (None, NO_COLUMN) else [chosen]:
        if name not in table:
            continue
        column = table[name].fill_null("")
        width = vector_cells.dimensions(column, name == chosen)
        if not width and name != chosen:
            if not chosen and vector_cells.is_cut_short(column):
                notes.append(
                    f"{name!r} is not read as vectors, as '...' stands for most of their numbers. "
                    "Save the table as Parquet, or turn each array into a list with tolist()"
                )
            continue
        if chosen == NO_COLUMN:
            del table[name]
            continue
        _refuse(
            cells, vector_cells.parsed(column, width).is_odd, f"{name} is not {vector_cells.wanted(width)}"
        )
        roles[vector_cells.VECTOR] = name
        return


def _chosen_column(cells: Cells, role: str, wanted: str) -> str:
    if wanted.lower() == NO_COLUMN:
        return NO_COLUMN
    if not (found := positions_of(wanted, cells.header)):
        raise no_such_column(role, wanted, cells.header, cells.source)
    return folded(cells.header[found[0]])


def read_tags(source: Source, settings: DataSettings, log: EventLog | None = None) -> pd.DataFrame:
    users, items = (None, None) if log is None else (log.users, log.items)
    return _with_text(*_read(source, columns.TAGS, settings, user=users, item=items), "tag")


def read_trust(source: Source, settings: DataSettings, known: Vocabulary | None = None) -> pd.DataFrame:
    """Weights are 1 where the table has none."""
    cells, trust = _read(source, columns.TRUST, settings, truster=known, trusted=known)
    weight = (
        clean_numbers(cells.whole.text["weight"]) if "weight" in cells.whole.text else np.ones(len(cells))
    )
    _refuse(cells, np.isnan(weight), "the weight is not a number")
    return trust.assign(weight=weight)


def _read(
    source: Source, layout: columns.Layout, settings: DataSettings, **known: Vocabulary | None
) -> tuple[Cells, pd.DataFrame]:
    """The table's cells, and a column of ids for each role in `known`."""
    given = {role: ids for role, ids in known.items() if ids is not None}
    cells = gather(source, replace(layout, known=given), settings)
    for note in cells.notes:
        logging.getLogger(__name__).warning("%s.", note)
    if not len(cells):
        if layout is columns.ITEMS:
            return cells, pd.DataFrame({"item": []})
        raise InputError(f"{cells.source} is empty. It needs rows of {', '.join(layout.required)}.")
    _refuse(cells, cells.whole.is_malformed, "it does not fit the table's columns")
    frame = pd.DataFrame({role: _ids(cells, role, known[role]) for role in known}, dtype="str")
    # Each answer to a question says whether it is the fallback, so newcomers cannot pass unseen.
    is_question = layout.roles in (columns.USERS.roles, columns.PAIRS.roles)
    for role, ids in given.items():
        name = cells.columns[role]
        if not (is_question and name.lower() == role) and not any(text in ids for text in frame[role]):
            cure = f" If they are all new, call the column {role!r}." if is_question else ""
            if layout.keeps_all and not is_question:
                cure = f" If another column has them, name it with --set {layout.section}.item=NAME."
            problem = f"No {role} in {cells.source} is in the log."
            raise InputError(
                f"{problem} Its column {name!r} has ids such as {frame[role][0]!r:.60}, "
                f"and the log has ids such as {ids.ids[0]!r:.60}.{cure}",
                stored=f"{problem} Check its column {name!r}.{cure}",
            )
    return cells, frame


def _ids(cells: Cells, role: str, known: Vocabulary | None) -> Array:
    ids = clean_ids(cells.whole.text[role], known)
    # In a shop's export, a row that is known by another id may lack this one, as a picture's row does.
    has_other = [~is_blank(cells.whole.others[name]) for name in named("row_key", cells.whole.others)]
    _refuse(cells, ids.blank & (ids.blank.all() | ~np.any(has_other, axis=0)), f"no {role}")
    for why, rows in ids.faults.items():
        _refuse(cells, rows, f"the {role} id {why}")
    return np.where(ids.blank, "", ids.texts())


def _with_text(cells: Cells, frame: pd.DataFrame, role: str) -> pd.DataFrame:
    frame[role] = pc.utf8_trim_whitespace(cells.whole.text[role]).to_pandas().str.normalize("NFC")
    if (blank := frame[role] == "").any():
        logging.getLogger(__name__).warning("%s: %d row(s) have no %s.", cells.source, blank.sum(), role)
    return frame[~blank].reset_index(drop=True)


def _refuse(cells: Cells, rows: Array, why: str) -> None:
    if rows.any():
        examples = cells.describe(np.flatnonzero(rows)[:3]).assign(reason=why).to_dict("records")
        shown = [{str(key): str(value)[:200] for key, value in row.items()} for row in examples]
        heading = f"{rows.sum():,} row(s) of {cells.source} cannot be used. Mend or remove them."
        raise error_with_rows(heading, shown)
