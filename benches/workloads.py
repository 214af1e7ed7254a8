"""The benchmarks' data, which the server makes itself."""

import random
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import dataset
from source_database import SourceDatabase, bracketed, table_name

# Each column's definition, with its value for the row number `value`.
Columns = Mapping[str, str]

ORDERS = {
    "id int PRIMARY KEY": "value",
    "customer bigint": "value % 50021",
    "status tinyint": "value % 7",
    "paid bit": "value % 2",
    "total decimal(18,2)": "value % 100003 * 0.37",
    "freight money": "value % 997 * 0.11",
    "weight float": "value / 7.0",
    "code varchar(20)": "'C-' + CAST(value * 7 % 1000003 AS varchar(10))",
    "note nvarchar(100)": "N'Leave at gate ' + CAST(value % 9973 AS nvarchar(9)) + N', ring twice'",
    "token uniqueidentifier": "NEWID()",
    "due date": "DATEADD(DAY, value % 3650, '2020-01-01')",
    "modified datetime2(3)": "DATEADD(SECOND, value, '2020-01-01')",
}
_KINDS = list(ORDERS.items())[1:]
WIDE = ORDERS | {f"c{n}_{name}": value for n, (name, value) in enumerate(_KINDS * 8)}

# Two inserts, six updates and two deletes.
TRANSACTION = 10
# So that no statement comes near the client's timeout.
ROWS_PER_BATCH = 250_000


def _documents() -> Columns:
    """32 KiB of words and 32 KiB of noise in each row, so that compression has honest work."""
    dice = random.Random(1)
    words = ["".join(dice.choices("etaoinshrdlucmfwyp", k=dice.randint(2, 9))) for _ in range(3000)]
    text, noise = " ".join(dice.choices(words, k=25_000)), dice.randbytes(140_000).hex()
    start = "1 + value % 100000 * 9973 % 100000"
    return ORDERS | {
        "body nvarchar(max)": f"SUBSTRING(N'{text}', {start}, 32768)",
        "scan varbinary(max)": f"SUBSTRING(0x{noise}, {start}, 32768)",
    }


@dataclass(frozen=True)
class Dataset:
    columns: Columns
    # It has this many times fewer rows than the main one.
    divisor: int = 1
    tables: int = 1
    # Whether the size of its events limits how many a tool may hold.
    is_large: bool = False


DATASETS = {
    "orders": Dataset(ORDERS),
    "wide": Dataset(WIDE, divisor=25),
    "large": Dataset(_documents(), divisor=1000, is_large=True),
    "tables": Dataset(ORDERS, divisor=10, tables=500),
}


@dataclass(frozen=True)
class Workload:
    """A snapshot or, with `after`, the changes that follow that LSN."""

    database: str
    tables: list[str]
    events: int
    after: str | None = None


@contextmanager
def database() -> Iterator[SourceDatabase]:
    source = SourceDatabase(f"bench_{uuid.uuid4().hex[:8]}")
    try:
        yield source
    finally:
        source.drop()


def create(source: SourceDatabase, table: str, columns: Iterable[str]) -> None:
    source.execute(f"CREATE TABLE {table} ({', '.join(columns)})")


def capture(source: SourceDatabase, table: str) -> None:
    source.execute(f"EXEC sys.sp_cdc_enable_table 'dbo', N'{table}', @role_name = NULL")


def insertion(table: str, columns: Columns, first: int | str, last: int | str) -> str:
    values = ", ".join(columns.values())
    return f"INSERT {table} SELECT {values} FROM GENERATE_SERIES({first}, {last})"


def churning(tables: list[str], columns: Columns, rows: int, low: int, high: int) -> str:
    """One change for each id from `low` to `high`, in tables of `rows` rows. They take turns."""
    turns = " ".join(
        f"BEGIN TRAN; {insertion(table, columns, f'@id + {rows}', f'@id + {rows + 1}')}; "
        f"UPDATE {table} SET status = status + 1, modified = SYSDATETIME() "
        "WHERE id >= @id AND id < @id + 6; "
        f"DELETE {table} WHERE id >= @id + 6 AND id < @id + 8; COMMIT;"
        for table in tables
    )
    return (
        f"SET NOCOUNT ON; DECLARE @id int = {low}; "
        f"WHILE @id <= {high} BEGIN {turns} SET @id += {TRANSACTION}; END"
    )


def churn(source: SourceDatabase, tables: list[str], columns: Columns, rows: int) -> None:
    """As many changes as the tables have rows, which leave them as large."""
    for low in range(1, rows + 1, ROWS_PER_BATCH):
        source.execute(churning(tables, columns, rows, low, min(rows, low + ROWS_PER_BATCH - 1)))


def captured_lsn(source: SourceDatabase) -> str:
    """Waits for capture, by doing its work, and gives the newest commit."""
    source.execute("EXEC sys.sp_cdc_stop_job; EXEC sys.sp_cdc_scan; EXEC sys.sp_cdc_start_job")
    digits = source.value("SELECT sys.fn_cdc_get_max_lsn()").hex()
    return f"{digits[:8]}:{digits[8:16]}:{digits[16:]}"


def fill(source: SourceDatabase, made: Dataset, scale: int) -> dict[str, Workload]:
    """One database serves every run of both workloads."""
    rows = max(scale // made.divisor // made.tables // TRANSACTION, 1) * TRANSACTION
    tables = [f"orders{number or ''}" for number in range(made.tables)]
    for table in tables:
        create(source, table, made.columns)
        for low in range(1, rows + 1, ROWS_PER_BATCH):
            high = min(rows, low + ROWS_PER_BATCH - 1)
            source.execute(insertion(table, made.columns, low, high))
        capture(source, table)
    start = captured_lsn(source)
    churn(source, tables, made.columns, rows)
    captured_lsn(source)
    events = rows * len(tables)
    return {
        "snapshot": Workload(source.name, tables, events),
        "backlog": Workload(source.name, tables, events, after=start),
    }


def fill_from_files(source: SourceDatabase, directory: Path, scale: int) -> dict[str, Workload]:
    """Real tables, repeated to a fifth of `scale` rows. The backlog inserts the copies."""
    originals = dataset.read(directory)
    rows = sum(len(table.rows) for table in originals)
    copies = max(scale // 5 // rows, 1)
    tables = [
        replace(
            table,
            schema="dbo",
            key=["Repetition", *table.key],
            columns=[dataset.Column("Repetition", "int"), *table.columns],
            rows=[[0, *row] for row in table.rows],
            computed=(),
        )
        for table in originals
    ]
    for table in tables:
        source.add(table)
    start = captured_lsn(source)
    for copy in range(1, copies + 1):
        for table in tables:
            name = table_name(table)
            values = ", ".join(bracketed(column.name) for column in table.columns[1:])
            source.execute(
                f"INSERT {name} SELECT {copy}, {values} FROM {name} WHERE Repetition = 0"
            )
    captured_lsn(source)
    names = [table.name for table in tables]
    return {
        "snapshot": Workload(source.name, names, rows * (copies + 1)),
        "backlog": Workload(source.name, names, rows * copies, after=start),
    }
