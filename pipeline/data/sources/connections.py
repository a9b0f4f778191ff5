"""The database behind an Airflow connection."""

from typing import TYPE_CHECKING, Any

from pipeline.data.secrets import guarded

if TYPE_CHECKING:
    from sqlalchemy import Engine


def connect(connection_id: str) -> tuple[str, "Engine | None"]:
    """Its address, and its provider's engine. PostgreSQL and SQLite need none, and open by the address.

    For the others, the address only says what to keep out of messages.
    """
    import sqlalchemy as sa

    cure = "Add it in Airflow under Admin > Connections, or set AIRFLOW_CONN_<ID>."
    with guarded(f"airflow://{connection_id}", cure):
        from airflow.sdk import Connection

        found = Connection.get(connection_id)
    kind = found.conn_type or ""
    if kind == "sqlite":
        return f"sqlite:///{found.host or found.schema}", None
    # Extras also hold options for Airflow's own hooks, which a driver would refuse.
    extras = {
        key: str(value) for key, value in found.extra_dejson.items() if key.startswith(("ssl", "options"))
    }
    url = sa.URL.create(kind, found.login, found.password, found.host, found.port, found.schema, extras)
    address = url.render_as_string(hide_password=False)
    if kind.startswith("postgres"):
        return address, None
    with guarded(address, f"Install Airflow's provider for {kind} and its SQLAlchemy dialect."):
        hook = found.get_hook()
        options: dict[str, Any] = {"poolclass": sa.NullPool}
        if kind == "mysql":
            options["creator"] = hook.get_conn  # Its `ssl` is a table, which no address can hold.
        return address, hook.get_sqlalchemy_engine(options)
