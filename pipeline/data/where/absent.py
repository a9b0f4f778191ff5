"""Finds the columns that an expression names and a table lacks."""

from collections.abc import Sequence

from pipeline.data.names import folded


def absent_columns(expression: str, names: Sequence[str]) -> list[str]:
    """Return the names in a SQL expression that are none of `names`. Faulty SQL has none."""
    import sqlglot  # It is slow to import.

    try:
        tree = sqlglot.parse_one(f"({expression.strip().rstrip(';')}\n)", read="sqlite")
        used = {folded(node.name) for node in tree.find_all(sqlglot.exp.Column) if not node.table}
    except (sqlglot.errors.SqlglotError, RecursionError):
        return []
    return sorted(used - set(map(folded, names)))
