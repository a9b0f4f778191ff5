"""A table or a query in a database, by SQLAlchemy address or Airflow connection. Nothing is written."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.data.secrets import guarded, redact, unclear_login
from pipeline.data.sources.connections import connect
from pipeline.data.sources.table import (
    BLOCK_ROWS,
    HEAD_ROWS,
    Block,
    Job,
    Table,
    cell_text,
    numbered,
    values_text,
)
from pipeline.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine

_CURE = "Check the address, the login, and the setting table or query."
_POSTGRESQL_DEFAULTS = {"connect_timeout": 30, "client_encoding": "utf8"}


def is_database(address: str) -> bool:
    import fsspec

    return re.split(r"[:+]", address)[0].lower() not in fsspec.available_protocols()


def database_tables(source: str, job: Job) -> Iterator[Table]:
    # An address that ends in #name means that table, which lets --items name another than the log's.
    fragment = re.fullmatch(r"(.*)#([\w. ]+)", source)
    address, table, query = source, job.settings.table, job.settings.query
    if fragment and not _sqlite_file(source):
        address, table, query = fragment[1], fragment[2], None
    job.applied.update({"table"} if table == job.settings.table else (), {"query"} if query else ())
    if table and query:
        raise InputError("Both table and query are set. Keep one.")
    name, engine = redact(address), None
    if address.startswith("airflow://"):
        address, engine = connect(address.removeprefix("airflow://"))

    with guarded(address, _CURE):
        import sqlalchemy as sa

        with (engine or _engine(address)).connect() as connection:
            _read_only(connection)
            if query:
                # A colon in the user's SQL is not a parameter.
                result = _streamed(connection, sa.text(query.strip().rstrip(";").replace(":", r"\:")))
                names, first = list(result.keys()), result.fetchmany(HEAD_ROWS)
            else:
                schema, _, leaf = (table or _only_table(connection, name)).rpartition(".")
                source_table = sa.table(leaf, schema=schema or None)
                every: Any = sa.select(sa.text("*")).select_from(source_table)
                names = list(connection.execute(every.where(sa.false())).keys())
                count = connection.scalar(sa.select(sa.func.count()).select_from(source_table))
                job.limits.check_rows(name, count or 0)

            def select(positions: list[int]) -> Any:
                wanted: list[Any] = [sa.column(sa.quoted_name(names[at], True)) for at in positions]
                return sa.select(*wanted).select_from(source_table)

            def blocks(positions: list[int]) -> Iterator[Block]:
                with guarded(address, _CURE):
                    if query:
                        parts = chain([first], result.partitions(BLOCK_ROWS))
                    else:
                        parts = _streamed(connection, select(positions)).partitions(BLOCK_ROWS)
                        positions = list(range(len(positions)))
                    yield from numbered(
                        [values_text(row[at] for row in part) for at in positions] for part in parts
                    )

            def head(at: int) -> list[str]:
                if query:
                    return [cell_text(row[at]) for row in first]
                with guarded(address, _CURE):
                    return list(map(cell_text, connection.scalars(select([at]).limit(HEAD_ROWS))))

            yield Table(name, names, blocks, head)


def _sqlite_file(address: str) -> str | None:
    """The file that an address names letter for letter. In a URL, %, ? and # would mean something else."""
    path = address.removeprefix("sqlite:///")
    return path if path != address and Path(path).is_file() else None


def _engine(address: str) -> "Engine":
    import sqlalchemy as sa

    if path := _sqlite_file(address):
        return sa.create_engine(sa.URL.create("sqlite", database=path), poolclass=sa.NullPool)
    # SQLAlchemy ends a password at its first @, and would send the rest to DNS as a host name.
    if login := re.fullmatch(r"([^/]+//[^:/]*:)([^?]*)(@[^@]*)", address):
        address = (login[1] + login[2]).replace("@", "%40") + login[3]
    if address.count("@") > 1 and not address.startswith("sqlite") and redact(address) != address:
        raise unclear_login(address)
    url = sa.make_url(address)
    options: dict[str, Any] = {}
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "postgresql":
        options = {key: value for key, value in _POSTGRESQL_DEFAULTS.items() if key not in url.query}
    if url.drivername == "postgresql+psycopg":
        # A prepared statement would stay in a session that a pooler then gives to another client.
        options["prepare_threshold"] = None
    if (
        url.get_backend_name() == "sqlite"
        and "uri" not in url.query
        and not Path(url.database or "").is_file()
    ):
        raise InputError(f"There is no database file {url.database}. An absolute path takes four slashes.")
    return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)


def _read_only(connection: "Connection") -> None:
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
    elif connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA query_only = ON")


def _streamed(connection: "Connection", statement: Any) -> Any:
    return connection.execute(
        statement, execution_options={"stream_results": True, "max_row_buffer": BLOCK_ROWS}
    )


def _only_table(connection: "Connection", name: str) -> str:
    import sqlalchemy as sa

    inspector = sa.inspect(connection)
    tables = inspector.get_table_names() + inspector.get_view_names()
    if len(tables) != 1:
        raise InputError(
            f"Say what to read from {name}, with --set table=NAME or --set query='SELECT ...'. "
            f"Its tables are {sorted(tables)[:30]}."
        )
    return tables[0]
