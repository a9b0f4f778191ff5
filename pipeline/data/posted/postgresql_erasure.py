"""Removes what PostgreSQL keeps of deleted rows, and checks that it is gone.

VACUUM FULL reports success even where it skips a table, or copies deleted rows into the new file because an
older transaction may still read them. The planner's statistics hold values from deleted rows too.
"""

import time

import psycopg

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.data.posted.databases import Connection
from pipeline.migrations.event_store import column_of

_ID_COLUMNS = [column_of(name) for name, field in OPTIONAL_FIELDS.items() if field.kind in ("id", "object")]
# The tables that hold something of a user, and the types of the columns that can identify one.
_PERSONAL = {
    "temporec_lists": dict.fromkeys(["id", "user_id", "items"], "text"),
    "temporec_events": dict.fromkeys(["user_id", *_ID_COLUMNS], "text"),
    "temporec_pruned": {"parquet": "bytea"},
    "temporec_attributes": {"user_id": "text", "value": "text"},
    "temporec_logins": {"anonymous_id": "text", "user_id": "text"},
}
# Most older transactions end within a moment.
_PAUSES = (0, 0.5, 2)


def remove_deleted_rows(database: Connection) -> None:
    """Rewrite the tables and their statistics without the rows deleted so far, or raise."""
    with database.reading():
        ((deleted_by,),) = database.run("SELECT pg_current_xact_id()::xid::text")
    for table, columns in _PERSONAL.items():
        if not database.has_table(table):
            continue
        _rewrite(database, table, deleted_by)
        if any(_has_stale_statistics(database, table, name, kind) for name, kind in columns.items()):
            _drop_statistics(database, table)
    # This drops the earlier statistics' bytes. PostgreSQL skips it unless the user owns the database.
    database.run("VACUUM FULL pg_catalog.pg_statistic")


def _rewrite(database: Connection, table: str, deleted_by: str) -> None:
    # A rewritten table has a new file, and no row that was deleted before its frozen transaction id.
    query = "SELECT relfilenode, age(relfrozenxid) < age(?::xid) FROM pg_class WHERE oid = ?::regclass"
    ((old_file, _),) = database.run(query, deleted_by, table)
    for pause in _PAUSES:
        time.sleep(pause)
        # VACUUM runs outside a transaction, and so has no lock timeout. Posts would queue behind it for as
        # long as another client uses the table, so find that out first.
        with database.reading():
            database.run(f"LOCK TABLE {table}")
        database.run(f"VACUUM (FULL, ANALYZE) {table}")
        ((file, is_clean),) = database.run(query, deleted_by, table)
        if file == old_file:
            raise psycopg.OperationalError(
                f"deleted rows remain in {table}, which only its owner may rewrite. Connect as that user"
            )
        if is_clean:
            return
    raise psycopg.OperationalError(
        f"deleted rows remain in {table}, because an older transaction, a standby or a replication slot may "
        "still read them. See pg_stat_activity and pg_replication_slots"
    )


def _has_stale_statistics(database: Connection, table: str, column: str, kind: str) -> bool:
    """Return whether the statistics hold a value that no row has, as ANALYZE leaves an empty table's."""
    stale = database.run(
        f"SELECT unnest(most_common_vals::text::{kind}[] || histogram_bounds::text::{kind}[]) FROM pg_stats"
        " WHERE schemaname = ANY(current_schemas(false)) AND tablename = ? AND attname = ?"
        f" EXCEPT SELECT {column} FROM {table}",
        *(table, column),
    )
    return bool(stale)


def _drop_statistics(database: Connection, table: str) -> None:
    """Give the columns the types that they have, which drops their statistics and changes nothing else."""
    changes = ", ".join(f"ALTER {name} TYPE {kind}" for name, kind in _PERSONAL[table].items())
    with database.reading():
        database.run(f"ALTER TABLE {table} {changes}")
