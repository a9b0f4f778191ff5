"""Every kind of source, opened as tables of text."""

import os
import re
from collections.abc import Generator

import pandas as pd

from pipeline.data.secrets import redact
from pipeline.data.sources import files, records, remote, sql
from pipeline.data.sources.table import Job, Table
from pipeline.errors import InputError

Source = str | os.PathLike[str] | pd.DataFrame


def label(source: Source) -> str:
    """The source as messages show it."""
    return "the DataFrame" if isinstance(source, pd.DataFrame) else redact(os.fspath(source))


def tables(source: Source, job: Job) -> Generator[Table]:
    """The source's tables in turn. Each can be read only until the next is asked for."""
    if isinstance(source, pd.DataFrame):
        yield records.frame_table(source, job)
    elif not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A source is a path, an address or a pandas DataFrame, not {type(source).__name__}."
        )
    elif not re.match(r"[a-zA-Z][\w+.:-]+://", address := os.fspath(source)):
        yield from files.local_tables(address, job)
    elif sql.is_database(address):
        yield from sql.database_tables(address, job)
    else:
        for name, path in remote.copies(address, job):
            yield from files.file_tables(name, path, job)
