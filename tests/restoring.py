"""Backing up an event store, and restoring it while its readers stay connected."""

import os
import sqlite3
from contextlib import closing, contextmanager

import psycopg

TABLES = [f"temporec_{name}" for name in ("stores", "events", "pruned", "items", "forgotten")]


@contextmanager
def restored_afterwards(store):
    """Puts the store back as it was before the block."""
    if url := os.environ.get("TEMPOREC_EVENT_STORE"):
        with psycopg.connect(url) as database:
            for table in TABLES:
                database.execute(f"CREATE TABLE backup_{table} AS TABLE {table}")
            database.commit()
            yield
            for table in TABLES:
                database.execute(f"TRUNCATE {table}; INSERT INTO {table} TABLE backup_{table}")
                database.execute(f"DROP TABLE backup_{table}")
    else:
        with closing(sqlite3.connect(store.label)) as file, closing(sqlite3.connect(":memory:")) as backup:
            file.backup(backup)
            yield
            backup.backup(file)
