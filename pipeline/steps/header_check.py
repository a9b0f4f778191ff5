"""Checks the columns that a trigger names against the header of its log, before any run starts."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pipeline.config.advice import as_settings
from pipeline.config.project import Layer, resolve
from pipeline.data.columns import LOG
from pipeline.data.described import ROLES
from pipeline.data.sources import tables
from pipeline.data.sources.limits import Limits
from pipeline.data.sources.table import Job
from pipeline.data.where import columns_in
from pipeline.errors import InputError
from pipeline.steps.layers import layers

# Other formats may have to be read whole before their columns are known.
_WITH_QUICK_HEADER = (".csv", ".tsv", ".parquet")


def unknown_column(changes: Layer) -> str | None:
    """Return a sentence if `where` or a `columns.*` setting names a column that the log's file lacks."""
    try:
        settings = resolve(*layers(changes))
        path = Path(settings.data or "")
        if path.suffix not in _WITH_QUICK_HEADER or not path.is_file():
            return None
        layout = replace(LOG, shared=ROLES).choosing(settings.columns)
        with closing(tables(path, Job(layout, settings, Limits(settings)))) as found:
            table = next(found, None)
    except InputError:
        return None  # The run says what is wrong, with its report.
    if table is None or table.sample is not None:
        return None
    try:
        if settings.where:
            columns_in(settings.where, [name.strip() for name in table.names])
        layout.chosen_positions(table.names, table.name)
    except InputError as error:
        return as_settings(str(error))
    return None
