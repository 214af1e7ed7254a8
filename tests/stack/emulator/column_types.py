"""Snowflake's column types, and the DuckDB types that hold them."""

from dataclasses import dataclass

from sqlglot import exp

from emulator import errors

Kind = exp.DataType.Type

DEFAULT_TEXT_LENGTH = 16_777_216
DEFAULT_BINARY_LENGTH = 8_388_608


@dataclass(frozen=True)
class _Family:
    spellings: tuple[Kind, ...]
    storage: str
    default_size: int | None = None
    largest_size: int = 0


_FAMILIES = {
    "NUMBER": _Family(
        (Kind.DECIMAL, Kind.INT, Kind.BIGINT, Kind.SMALLINT, Kind.TINYINT), "DECIMAL", 38, 38
    ),
    "FLOAT": _Family((Kind.DOUBLE, Kind.FLOAT), "DOUBLE"),
    "VARCHAR": _Family(
        (Kind.VARCHAR, Kind.TEXT, Kind.NVARCHAR, Kind.CHAR, Kind.NCHAR),
        "VARCHAR",
        DEFAULT_TEXT_LENGTH,
        134_217_728,
    ),
    "BINARY": _Family((Kind.BINARY, Kind.VARBINARY), "BLOB", DEFAULT_BINARY_LENGTH, 67_108_864),
    "BOOLEAN": _Family((Kind.BOOLEAN,), "BOOLEAN"),
    "DATE": _Family((Kind.DATE,), "DATE"),
    "TIME": _Family((Kind.TIME,), "TIME", 9, 9),
    # DuckDB's nanosecond type ends in 2262. Keeping years 1 to 9999 costs the last three digits.
    "TIMESTAMP_NTZ": _Family((Kind.TIMESTAMPNTZ, Kind.TIMESTAMP, Kind.DATETIME), "TIMESTAMP", 9, 9),
    "TIMESTAMP_TZ": _Family((Kind.TIMESTAMPTZ,), "TIMESTAMPTZ", 9, 9),
    "TIMESTAMP_LTZ": _Family((Kind.TIMESTAMPLTZ,), "TIMESTAMPTZ", 9, 9),
    "VARIANT": _Family((Kind.VARIANT, Kind.JSON), "JSON"),
    "OBJECT": _Family((Kind.OBJECT,), "JSON"),
    "ARRAY": _Family((Kind.ARRAY,), "JSON"),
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
        default = 1 if declared.this in (Kind.CHAR, Kind.NCHAR) else family.default_size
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
