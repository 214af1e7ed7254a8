"""The tables on which the two tools' events are compared, and the changes made to them."""

import workloads
from source_database import SourceDatabase

# Each type, with values from one extreme to the other.
TYPES = {
    "bit": ["0", "1"],
    "tinyint": ["0", "255"],
    "smallint": ["-32768", "32767"],
    "int": ["-2147483648", "2147483647"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "real": ["-3.4028234e38", "1.17549436e-38", "0.1"],
    "float": ["1.7976931348623157e308", "-2.2250738585072014e-308", "0.1"],
    "decimal(38,0)": ["9" * 38, "-" + "9" * 38, "128"],
    "decimal(38,38)": ["0." + "9" * 38, "-0." + "0" * 37 + "1"],
    "numeric(9,2)": ["-0.01", "1234567.89", "0"],
    "money": ["922337203685477.5807", "-922337203685477.5808", "0.0001"],
    "smallmoney": ["214748.3647", "-214748.3648"],
    "char(5)": ["''", "N'€ÿ'"],
    "nchar(5)": ["N''", "N'漢😀'"],
    **{kind: ["''", "N'€ÿ '", "'a''\"\\,b'"] for kind in ("varchar(20)", "varchar(max)", "text")},
    **{
        kind: ["N''", "N'漢😀 '", "NCHAR(0) + NCHAR(13) + NCHAR(65279)"]
        for kind in ("nvarchar(20)", "nvarchar(max)", "ntext")
    },
    **{
        kind: ["0x", "0x00FF80", "0x4100"]
        for kind in ("binary(4)", "varbinary(20)", "varbinary(max)", "image")
    },
    "xml": ["N'<a b=\"1\">漢&amp;</a>'", "N'<c/>'"],
    "uniqueidentifier": ["'0E984725-C51C-4BF4-9960-E1C80E27ABA0'"],
    "date": ["'0001-01-01'", "'9999-12-31'", "'2024-02-29'", "'1582-10-10'"],
    **{
        f"time({digits})": ["'00:00:00'", "'23:59:58.9999994'", "'12:34:56.1234567'"]
        for digits in (0, 3, 6, 7)
    },
    "smalldatetime": ["'1900-01-01T00:00:00'", "'2079-06-06T23:59:00'"],
    "datetime": [
        "'1753-01-01T00:00:00'",
        "'9999-12-31T23:59:59.997'",
        "'2024-03-31T02:30:00.003'",
    ],
    **{
        f"datetime2({digits})": [
            "'0001-01-01T00:00:00'",
            "'9999-12-31T23:59:58.9999994'",
            "'1969-12-31T23:59:58.1234567'",
        ]
        for digits in (0, 3, 6, 7)
    },
    **{
        f"datetimeoffset({digits})": [
            "'2024-05-01T09:30:00.1234567+05:45'",
            "'9999-12-31T23:59:58+00:00'",
            "'1900-01-01T00:00:00.5-14:00'",
        ]
        for digits in (0, 7)
    },
    "hierarchyid": ["'/1/3/'", "'/-2.5/'"],
    "geography": ["geography::STGeomFromText('POINT (-122.3 47.6)', 4326)"],
    "geometry": ["geometry::STGeomFromText('LINESTRING (0 0, 1.5 2)', 0)"],
    "sql_variant": ["CAST(7 AS sql_variant)", "CAST(N'seven' AS sql_variant)"],
}
KINDS = {"of_" + "".join(filter(str.isalnum, kind)): kind for kind in TYPES}
# The last of these rows is all NULL.
ROWS = 1 + max(map(len, TYPES.values()))

# How often a large value repeats a few characters.
REPEATS = 200_000

# Its only row is the last change, which shows that a tool has read them all.
LAST = "finish"
# Each table's columns, with their definitions.
TABLES = {
    "kinds": {"id": "int PRIMARY KEY", "touched": "int", "version": "rowversion", **KINDS},
    "lines": {
        "id": "int",
        "code": "varchar(9)",
        "amount": "int NOT NULL",
        "twice": "AS amount * 2",
        "priority": "int DEFAULT 5",
        "PRIMARY KEY": "(code, id)",
    },
    "documents": {
        "id": "int IDENTITY PRIMARY KEY",
        "touched": "int",
        "body": "nvarchar(max)",
        "scan": "varbinary(max)",
    },
    "heap": {"id": "int", "note": "varchar(9)"},
    LAST: {"id": "int PRIMARY KEY"},
}


def _values(row: int) -> list[str]:
    """Those of one of the `ROWS`."""
    return ["NULL" if row == ROWS - 1 else each[row % len(each)] for each in TYPES.values()]


def _inserts(first: int, repeats: int) -> list[str]:
    large = f"REPLICATE(CAST(N'漢 text' AS nvarchar(max)), {repeats})"
    return [
        *(
            f"INSERT kinds (id, touched, {', '.join(KINDS)}) "
            f"VALUES ({first + row}, 0, {', '.join(_values(row))})"
            for row in range(ROWS)
        ),
        "INSERT lines (id, code, amount, priority) SELECT value, 'a', value, NULLIF(value % 3, 0) "
        f"FROM GENERATE_SERIES({first}, {first + 19})",
        f"INSERT documents VALUES (0, {large}, CAST({large} AS varbinary(max))), (0, NULL, NULL)",
        f"INSERT heap VALUES ({first}, 'one'), ({first + 1}, NULL)",
    ]


def create(source: SourceDatabase, repeats: int = REPEATS) -> int:
    """Answers how many rows a snapshot will find."""
    for table, columns in TABLES.items():
        workloads.create(source, table, map(" ".join, columns.items()))
    rows = sum(map(source.execute, _inserts(1, repeats)))
    for table in TABLES:
        workloads.capture(source, table)
    workloads.captured_lsn(source)
    return rows


def change(source: SourceDatabase, repeats: int = REPEATS) -> None:
    rotations = [
        f"UPDATE kinds SET {', '.join(map(' = '.join, zip(KINDS, _values(row), strict=True)))} "
        f"WHERE id = {1 + (row + 1) % ROWS}"
        for row in range(ROWS)
    ]
    for statement in [
        *_inserts(101, repeats),
        "UPDATE kinds SET touched = 1",
        *rotations,
        "UPDATE kinds SET id = id + 1000 WHERE id = 101",
        "DELETE kinds WHERE id > 101",
        "UPDATE lines SET amount = amount + 1, priority = NULL WHERE id <= 3",
        "UPDATE lines SET amount = amount WHERE id = 4",
        "UPDATE lines SET code = 'b' WHERE id = 5",
        "UPDATE lines SET id = id, amount = 0 WHERE id = 6",
        "UPDATE lines SET id = id + 1000 WHERE id IN (7, 8)",
        "UPDATE lines SET id = id + 2000 WHERE id IN (9, 10)",
        "UPDATE lines SET id = id + 1 WHERE id BETWEEN 118 AND 120",
        "BEGIN TRAN; DELETE lines WHERE id = 11; WAITFOR DELAY '00:00:00.020'; "
        "INSERT lines VALUES (11, 'a', 1, 1); "
        "UPDATE lines SET amount = 2 WHERE id = 11; DELETE lines WHERE id = 12; COMMIT",
        "BEGIN TRAN; DELETE lines; ROLLBACK",
        "UPDATE documents SET touched = 1",
        "UPDATE documents SET body = N'short' WHERE id <= 2",
        "DELETE documents WHERE id > 2",
        "UPDATE heap SET note = 'two' WHERE id = 2",
        "DELETE heap WHERE id = 1",
        f"INSERT {LAST} VALUES (1)",
    ]:
        source.execute(statement)
