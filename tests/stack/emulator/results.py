"""A statement's rows, in the two encodings of Snowflake's driver protocol."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import duckdb
import pyarrow as pa
from fakesnow.arrow import to_ipc, to_sf
from fakesnow.rowtype import describe_as_rowtype

from json_server import Json

# Snowflake writes a UTC offset as minutes plus one day.
UTC_OFFSET = 1440


@dataclass(frozen=True)
class Rows:
    table: pa.Table
    storage_types: list[str]

    @staticmethod
    def query(duck: duckdb.DuckDBPyConnection, sql: str) -> "Rows":
        relation = duck.sql(sql)
        return Rows(relation.to_arrow_table(), [str(storage) for storage in relation.types])

    @staticmethod
    def of(names: Sequence[str], rows: Sequence[Sequence[str | int | None]]) -> "Rows":
        table = pa.table({name: [row[i] for row in rows] for i, name in enumerate(names)})
        types = ["BIGINT" if pa.types.is_integer(f.type) else "VARCHAR" for f in table.schema]
        return Rows(table, types)

    @staticmethod
    def status(message: str = "Statement executed successfully.") -> "Rows":
        return Rows.of(["status"], [[message]])

    def encode(self, *, arrow: bool) -> Json:
        names = self.table.column_names
        rowtype = describe_as_rowtype(
            [
                (name, "BIGINT" if storage.endswith("INT") else storage, None, None, None, None)
                for name, storage in zip(names, self.storage_types, strict=True)
            ]
        )
        count = self.table.num_rows
        reply: Json = {"rowtype": rowtype, "total": count, "returned": count}
        if not arrow:
            rowset = list(zip(*map(_as_text, self.table.columns), strict=True))
            return reply | {"queryResultFormat": "json", "rowset": rowset}
        narrowed = pa.table([_narrow(column) for column in self.table.columns], names=names)
        stream = b64encode(to_ipc(_with_nulls(to_sf(narrowed, rowtype)))).decode() if count else ""
        return reply | {"queryResultFormat": "arrow", "rowsetBase64": stream}


def _narrow(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Snowflake picks a number's Arrow type from its values, not from its declared precision."""
    if pa.types.is_decimal(column.type) and column.type.scale == 0:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return column


def _with_nulls(table: pa.Table) -> pa.Table:
    """A NULL timestamp is a NULL struct. fakesnow leaves the NULL inside, which Arrow forbids."""
    for index, field in enumerate(table.schema):
        if pa.types.is_struct(field.type):
            parts = table.column(index).combine_chunks().flatten()
            masked = pa.StructArray.from_arrays(
                parts, fields=list(field.type), mask=parts[0].is_null()
            )
            table = table.set_column(index, field, masked)
    return table


def _as_text(column: pa.ChunkedArray) -> list[str | None]:
    if pa.types.is_date(column.type):
        column = column.cast(pa.int32())
    elif pa.types.is_temporal(column.type):
        offset = f" {UTC_OFFSET}" if getattr(column.type, "tz", None) else ""
        return [
            None if micros is None else f"{Decimal(micros).scaleb(-6):.9f}{offset}"
            for micros in column.cast(pa.int64()).to_pylist()
        ]
    return [_value_as_text(value) for value in column.to_pylist()]


def _value_as_text(value: object) -> str | None:
    match value:
        case None:
            return None
        case bool():
            return str(int(value))
        case bytes():
            return value.hex().upper()
        case Decimal():
            return f"{value:f}"
    return str(value)
