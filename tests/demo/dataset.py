"""The tables that the demo replicates."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# Integers and bits are themselves. All else is text as SQL Server prints it, or bytes in hex.
Value = int | str | None


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    nullable: bool = False

    @property
    def base_type(self) -> str:
        return self.type.partition("(")[0]


@dataclass(frozen=True)
class Table:
    schema: str
    name: str
    key: Sequence[str]
    columns: Sequence[Column]
    rows: Sequence[Sequence[Value]]
    # Definitions such as "Total AS Price * Quantity". CDC does not capture these columns.
    computed: Sequence[str] = ()

    @property
    def key_positions(self) -> list[int]:
        names = [column.name for column in self.columns]
        return [names.index(name) for name in self.key]

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


def read(directory: Path) -> list[Table]:
    """tables.json gives no formula for a computed column, so it becomes an ordinary one."""
    tables = []
    for table in json.loads((directory / "tables.json").read_bytes()):
        file = directory / f"{table['schema']}.{table['name']}.jsonl"
        rows = [json.loads(line) for line in file.read_bytes().splitlines()]
        columns = [Column(c["name"], c["type"], c["nullable"]) for c in table["columns"]]
        tables.append(Table(table["schema"], table["name"], table["key"], columns, rows))
    return tables
