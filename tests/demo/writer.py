"""An application that keeps changing every table."""

import itertools
import string
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random

from dataset import Table
from source_database import SourceDatabase, bracketed, insert_sql, literal, literals, table_name

LARGEST = {"tinyint": 2**8 - 1, "smallint": 2**15 - 1, "int": 2**31 - 1, "bigint": 2**63 - 1}
TEXT_TYPES = {"char", "nchar", "varchar", "nvarchar"}

Row = list[str]


class Writer:
    def __init__(self, database: SourceDatabase, tables: list[Table], random: Random) -> None:
        self.changes: Counter[str] = Counter()
        self._database = database
        self._tables = [_TableWriter(table, random) for table in tables if table.rows]

    def change_every_table(self) -> None:
        for table in self._tables:
            self._database.execute("BEGIN TRANSACTION")
            for kind, sql in table.changes():
                if self._database.execute(sql) != 1:
                    raise RuntimeError(f"this should have changed one row: {sql[:300]}")
                self.changes[kind] += 1
            self._database.execute("COMMIT")


class _TableWriter:
    """Knows a table's rows as SQL literals. New values are borrowed from its first rows."""

    def __init__(self, table: Table, random: Random) -> None:
        self._table = table
        self._random = random
        self._samples = literals(table)
        self._rows = [list(row) for row in self._samples]
        self._key = table.key_positions
        self._unused_keys = _unused_values(table, self._key[0])
        self._vacated: list[Row] = []

    def changes(self) -> Iterator[tuple[str, str]]:
        row = self._rows.pop(self._random.randrange(len(self._rows)))
        self._vacated.append(row)
        yield "deletes", f"DELETE FROM {table_name(self._table)} WHERE {self._match(row)}"

        row = [self._new_value(position) for position in range(len(self._table.columns))]
        for position, value in self._new_key(row).items():
            row[position] = value
        self._rows.append(row)
        yield "inserts", insert_sql(self._table, [row])

        others = [p for p in range(len(self._table.columns)) if p not in self._key]
        for _ in range(3 if others else 0):
            chosen = self._random.sample(others, self._random.randint(1, len(others)))
            row = self._random.choice(self._rows)
            yield "updates", self._update(row, {p: self._new_value(p) for p in chosen})

        if self._random.random() < 0.3:
            row = self._random.choice(self._rows)
            key = self._new_key(row)
            self._vacated.append(list(row))
            yield "key changes", self._update(row, key)

    def _new_key(self, row: Row) -> dict[int, str]:
        """Mostly one never seen, and sometimes a deleted one, which must come back to life."""
        reuse = self._vacated and self._random.random() < 0.2
        if not reuse and (unused := next(self._unused_keys, None)):
            return {self._key[0]: unused}
        former = self._vacated.pop() if self._vacated else row
        return {position: former[position] for position in self._key}

    def _new_value(self, position: int) -> str:
        column = self._table.columns[position]
        if column.nullable and self._random.random() < 0.1:
            return "NULL"
        if column.base_type == "datetime":
            moment = datetime(2025, 1, 1) + timedelta(milliseconds=self._random.randrange(10**10))
            return literal(column, moment.isoformat(" ", "milliseconds"))
        return self._random.choice(self._samples)[position]

    def _update(self, row: Row, values: dict[int, str]) -> str:
        assignments = ", ".join(self._equation(p, value) for p, value in values.items())
        sql = f"UPDATE {table_name(self._table)} SET {assignments} WHERE {self._match(row)}"
        for position, value in values.items():
            row[position] = value
        return sql

    def _match(self, row: Row) -> str:
        return " AND ".join(self._equation(position, row[position]) for position in self._key)

    def _equation(self, position: int, value: str) -> str:
        return f"{bracketed(self._table.columns[position].name)} = {value}"


def _unused_values(table: Table, position: int) -> Iterator[str]:
    """For a type not known here there are none, and the writer makes do with deleted keys."""
    column = table.columns[position]
    if column.base_type in LARGEST:
        highest = max(int(row[position] or 0) for row in table.rows)
        yield from map(str, range(highest + 1, LARGEST[column.base_type] + 1))
    elif column.base_type in TEXT_TYPES:
        for pair in itertools.product(string.ascii_uppercase, string.digits):
            yield literal(column, "#" + "".join(pair))
    elif column.base_type == "hierarchyid":
        yield from (f"CAST(N'/99/{child}/' AS hierarchyid)" for child in range(1000))
