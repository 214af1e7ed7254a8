"""Snowflake's column types, and the DuckDB types that hold them."""

from dataclasses import dataclass

from sqlglot import exp
from sqlglot.expressions import DType

from emulator import errors

DEFAULT_TEXT_LENGTH = 16_777_216
DEFAULT_BINARY_LENGTH = 8_388_608


@dataclass(frozen=True)
class _Family:
    spellings: tuple[DType, ...]
    storage: str
    default_size: int | None = None
    largest_size: int = 0


_FAMILIES = {
    "NUMBER": _Family(
        (DType.DECIMAL, DType.INT, DType.BIGINT, DType.SMALLINT, DType.TINYINT), "DECIMAL", 38, 38
    ),
    "FLOAT": _Family((DType.DOUBLE, DType.FLOAT), "DOUBLE"),
    "VARCHAR": _Family(
        (DType.VARCHAR, DType.TEXT, DType.NVARCHAR, DType.CHAR, DType.NCHAR),
        "VARCHAR",
        DEFAULT_TEXT_LENGTH,
        134_217_728,
    ),
    "BINARY": _Family((DType.BINARY, DType.VARBINARY), "BLOB", DEFAULT_BINARY_LENGTH, 67_108_864),
    "BOOLEAN": _Family((DType.BOOLEAN,), "BOOLEAN"),
    "DATE": _Family((DType.DATE,), "DATE"),
    "TIME": _Family((DType.TIME,), "TIME", 9, 9),
    # DuckDB's nanosecond type ends in 2262. Keeping years 1 to 9999 costs the last three digits.
    "TIMESTAMP_NTZ": _Family(
        (DType.TIMESTAMPNTZ, DType.TIMESTAMP, DType.DATETIME), "TIMESTAMP", 9, 9
    ),
    "TIMESTAMP_TZ": _Family((DType.TIMESTAMPTZ,), "TIMESTAMPTZ", 9, 9),
    "TIMESTAMP_LTZ": _Family((DType.TIMESTAMPLTZ,), "TIMESTAMPTZ", 9, 9),
    "VARIANT": _Family((DType.VARIANT, DType.JSON), "JSON"),
    "OBJECT": _Family((DType.OBJECT,), "JSON"),
    "ARRAY": _Family((DType.ARRAY,), "JSON"),
}
_NAMES = {kind: name for name, family in _FAMILIES.items() for kind in family.spellings}


@dataclass(frozen=True)
class ColumnType:
    name: str
    # A length, a precision, or the digits of a second.
    size: int | None
    scale: int | None

    @staticmethod
    def parse(declared: exp.DataType) -> "ColumnType":
        name = _NAMES.get(declared.this)
        if name is None:
            raise errors.compilation(2040, "42601", f"Unsupported data type '{declared}'.")
        family = _FAMILIES[name]
        if family.default_size is None:
            return ColumnType(name, None, None)
        given = [int(parameter.name) for parameter in declared.expressions]
        default = 1 if declared.this in (DType.CHAR, DType.NCHAR) else family.default_size
        size = given[0] if given else default
        scale = given[1] if len(given) > 1 else 0
        if size > family.largest_size or scale > min(size, 37):
            raise errors.compilation(2040, "42601", f"Invalid size in data type '{declared}'.")
        return ColumnType(name, size, scale if name == "NUMBER" else None)

    @staticmethod
    def of_storage(storage: str) -> "ColumnType":
        storage = "BIGINT" if storage == "HUGEINT" else storage
        return ColumnType.parse(exp.DataType.build(storage, dialect="duckdb"))

    @property
    def storage(self) -> str:
        storage = _FAMILIES[self.name].storage
        return f"{storage}({self.size},{self.scale})" if self.name == "NUMBER" else storage

    def can_become(self, new: "ColumnType") -> bool:
        """https://docs.snowflake.com/en/sql-reference/sql/alter-table-column"""
        if self.name == new.name == "NUMBER":
            return self.scale == new.scale
        if self.name == new.name == "VARCHAR":
            return (new.size or 0) >= (self.size or 0)
        return self == new

    def __str__(self) -> str:
        parameters = ",".join(str(part) for part in (self.size, self.scale) if part is not None)
        return f"{self.name}({parameters})" if parameters else self.name
