"""Snowflake as an analyst sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

from dataset import Table
from emulator.catalog import quoted
from snowflake_client import Snowflake


@dataclass(frozen=True)
class RowCounts:
    live: int
    deleted: int


class TargetDatabase:
    """A new database."""

    def __init__(self, name: str) -> None:
        self.name = name.upper()
        self.session = Snowflake()
        self.session.execute(f"CREATE DATABASE {quoted(self.name)}")

    def counts(self, tables: Sequence[Table]) -> list[RowCounts]:
        """Of those tables that the sink has made so far."""
        made = self.session.rows("SELECT TABLE_SCHEMA, TABLE_NAME FROM INFORMATION_SCHEMA.TABLES")
        queries = [
            f"SELECT COUNT(*), COUNT(CASE WHEN _TR_DELETED THEN 1 END) FROM {quoted(*name)}"
            for name in map(_name, tables)
            if name in made
        ]
        rows = self.session.rows(" UNION ALL ".join(queries)) if queries else []
        numbers = [(int(str(total)), int(str(deleted))) for total, deleted in rows]
        return [RowCounts(total - deleted, deleted) for total, deleted in numbers]

    def column_names(self, table: Table) -> list[str]:
        """Without the sink's own."""
        described = self.session.rows(f"DESCRIBE TABLE {quoted(*_name(table))}")
        return [str(name) for name, *_ in described if not str(name).startswith("_TR_")]

    def read(self, table: Table) -> list[tuple[object, ...]]:
        columns = ", ".join(quoted(column.name.upper()) for column in table.columns)
        return self.session.rows(
            f"SELECT {columns} FROM {quoted(*_name(table))} WHERE _TR_DELETED = FALSE"
        )


def _name(table: Table) -> tuple[str, str]:
    return table.schema.upper(), table.name.upper()
