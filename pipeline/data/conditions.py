"""What rules ask of a catalogue. Each answer is per row, and then once more for an item that has no row."""

import shlex
from collections.abc import Sequence

from pipeline.data.catalogue import Catalogue
from pipeline.data.column_types import AMBIGUOUS, Column
from pipeline.data.inference import ambiguity
from pipeline.data.item_columns import labels_in
from pipeline.data.log import Array
from pipeline.data.names import listed
from pipeline.data.vectors.cells import column_dimensions, vector_column
from pipeline.data.where import Given, columns_in, typed_numbers, typed_rows_meeting
from pipeline.data.where.absent import absent_columns
from pipeline.data.where.parameters import Known, Mention, parametrised
from pipeline.errors import InputError
from pipeline.words import counted

# A request may bring a condition, and must not hold a server for long.
_SECONDS = 5.0


def meeting(
    catalogue: Catalogue, condition: str, setting: str, may_lack: bool = False, known: Known | None = None
) -> Array:
    """Return whether each row meets a SQL condition. An error calls the condition `setting`.

    If the catalogue `may_lack` a column, that column is blank, and otherwise it is an error. `known` has the
    values of `user.NAME` and `context.NAME`. Without it, the rows pass that may suit some visitor.
    """
    sql, blanked, mentions = parametrised(condition)
    columns, rows = _columns(catalogue, blanked, setting, may_lack), len(catalogue) + 1
    if mentions and known is None:
        sql = f"({sql.strip().rstrip(';')}\n) IS NOT FALSE"
    return typed_rows_meeting(sql, columns, rows, setting, how_to_declare, _SECONDS, _given(mentions, known))


def numbers_of(catalogue: Catalogue, expression: str, setting: str, known: Known | None = None) -> Array:
    """Return the number that a SQL expression gives for each row, or NaN. An absent column is blank."""
    sql, blanked, mentions = parametrised(expression)
    columns, rows = _columns(catalogue, blanked, setting, True), len(catalogue) + 1
    return typed_numbers(sql, columns, rows, setting, how_to_declare, _SECONDS, _given(mentions, known))


def _given(mentions: dict[str, Mention], known: Known | None) -> Given:
    values = dict(known or ())
    return {parameter: values.get(mention, ()) for parameter, mention in mentions.items()}


def lacked_by(catalogue: Catalogue, expression: str) -> list[str]:
    """Return the columns that a SQL expression names and the catalogue lacks."""
    return absent_columns(expression, _names(catalogue))


def _columns(catalogue: Catalogue, expression: str, setting: str, may_lack: bool) -> dict[str, Column]:
    names = [*_names(catalogue), *(lacked_by(catalogue, expression) if may_lack else ())]
    return {names[at]: catalogue.typed(names[at]) for at in columns_in(expression, names, setting)}


def groups_of(catalogue: Catalogue, name: str, setting: str) -> Array:
    """Return `labels_in` of the column that a setting names, or raise an InputError if there is none."""
    if not catalogue.has(name):
        raise InputError(
            f"{setting} names the column {name!r:.60}, which the catalogue lacks. "
            f"Its columns are {listed(_names(catalogue))}."
        )
    return labels_in(catalogue, name)


def how_to_declare(name: str, types: Sequence[str]) -> str:
    """Return a sentence with the setting that gives a column each of these types."""
    settings = (f"--set {shlex.quote(f'catalogue.types.{name}={each}')}" for each in types)
    return f"To declare the column's type, run with {' or '.join(settings)}"


def type_notes(catalogue: Catalogue) -> list[str]:
    """Return a line for each column, with its type and the cells that do not fit it."""
    notes, vectors = [], vector_column(catalogue)
    for name in dict.fromkeys([*catalogue.columns, *catalogue.types]):
        column = catalogue.typed(name)
        note = f"  {name!r:.60}: {column.type}{' (declared)' * column.type.is_declared}"
        if name == vectors:
            note = f"  {name!r:.60}: vectors of {column_dimensions(catalogue, name):,} numbers"
        elif name not in catalogue.columns:
            note += ". The catalogue has no such column."
        elif column.type.form == AMBIGUOUS:
            note += f". {ambiguity(name, column, how_to_declare)}"
        elif column.is_odd.any():
            count, example = int(column.is_odd[column.codes].sum()), column.texts[column.is_odd][0]
            note += f". It has no value in {counted(count, 'cell')}, such as {example!r:.40}."
        notes.append(note)
    return ["The types of the catalogue's columns:", *notes] if notes else []


def _names(catalogue: Catalogue) -> list[str]:
    return list(dict.fromkeys(["item", *catalogue.columns, *catalogue.roles]))
