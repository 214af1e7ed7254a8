"""Measures each way of reading and loading, and prints the figures as a Markdown table."""

import argparse
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import costs
import workloads
from copy_database import CopyDatabase
from costs import Cost
from launcher.tools import BUILD, TARGET
from pipeline import Pipeline
from source_database import SourceDatabase
from target_database import TargetDatabase
from workloads import ORDERS, WIDE, Columns

Results = Iterator[tuple[str, Cost]]


class Bench:
    """A fresh pair of databases, and a pipeline between them."""

    def __init__(
        self, options: str = "", *, to_sql_server: bool = False, binary: Path = BUILD / "tailrace"
    ) -> None:
        name = f"bench_{uuid.uuid4().hex[:8]}"
        self.source = SourceDatabase(name)
        copy = CopyDatabase(name) if to_sql_server else None
        self.target = copy or TargetDatabase(name)
        directory, copy_name = TARGET / "bench" / name, copy.server.name if copy else ""
        self.pipeline = Pipeline(name, directory, options=options, copy=copy_name)
        self.pipeline.binary = binary
        self.file = self.pipeline.file
        self.file.write_text(self.file.read_text().replace('flush_interval = "3s"', ""))

    def create(self, table: str, columns: Columns, *, cdc: bool = True) -> None:
        workloads.create(self.source, table, columns)
        if cdc:
            workloads.capture(self.source, table)

    def insert(self, table: str, columns: Columns, first: int, last: int) -> None:
        self.source.execute(workloads.insertion(table, columns, first, last))

    def once(self, service: str) -> Cost:
        command: list[str | Path] = [self.pipeline.binary, service, "--once", "-c", self.file]
        return costs.measure(command, self.file.parent)

    def command(self, events: int, *arguments: str) -> Cost:
        """For a command that neither logs nor prints as many lines as it has events."""
        return replace(costs.run(self.file, *arguments), events=events)

    def drop(self) -> None:
        self.source.drop()
        self.target.drop()


def cdc(rows: int) -> Results:
    bench = Bench()
    bench.create("orders", ORDERS)
    bench.insert("orders", ORDERS, 1, rows)
    yield "source: snapshot", bench.once("source")
    yield "sink: snapshot", bench.once("sink")
    workloads.churn(bench.source, ["orders"], ORDERS, rows)
    yield "source: CDC backlog", bench.once("source")
    yield "sink: backlog", bench.once("sink")
    yield "tail", costs.run(bench.file, "tail", "dbo.orders", "--from", "beginning", "--once")
    yield "source: nothing new", bench.once("source")
    yield "sink: nothing new", bench.once("sink")
    bench.drop()


def commands(rows: int) -> Results:
    bench, select = Bench(), "SELECT * FROM orders"
    bench.create("orders", ORDERS)
    bench.insert("orders", ORDERS, 1, rows)
    bench.once("run")
    yield "verify", bench.command(rows, "verify")
    yield "verify --sample 1", bench.command(0, "verify", "--sample", "1")
    yield "verify --counts", bench.command(0, "verify", "--counts")
    yield "replay", bench.command(rows, "replay", "dbo.orders", "--from", "beginning")
    for form in ("table", "csv", "jsonl"):
        yield f"query --format {form}", bench.command(rows, "query", select, "--format", form)
    yield "query --into", bench.command(rows, "query", select, "--into", "DBO.RESULT")
    yield "check", bench.command(0, "check")
    yield "status", bench.command(0, "status")
    bench.drop()


def operating(rows: int) -> Results:
    for title, options in {
        "plain": "",
        "error_allowance": "error_allowance = 10",
        "add_columns and rename": 'add_columns = { gross = "total * 2" }\nrename = { due = "day" }',
    }.items():
        bench = Bench(options)
        bench.create("orders", ORDERS)
        bench.insert("orders", ORDERS, 1, rows)
        bench.once("run")
        workloads.churn(bench.source, ["orders"], ORDERS, rows)
        yield f"source: CDC backlog, {title}", bench.once("source")
        yield f"sink: backlog, {title}", bench.once("sink")
        if not options:
            # The churn has deleted this row. `erase` reads the snapshot's events and the backlog's.
            yield "erase", bench.command(rows * 2, "erase", "dbo.orders", "--key", "id=7")
        bench.drop()


def write_modes(rows: int) -> Results:
    for mode in ("append", "history"):
        bench = Bench(f'write = "{mode}"')
        bench.create("orders", ORDERS)
        bench.insert("orders", ORDERS, 1, rows)
        bench.once("run")
        workloads.churn(bench.source, ["orders"], ORDERS, rows)
        bench.once("source")
        yield f"sink: backlog, {mode}", bench.once("sink")
        bench.drop()


def sql_server(rows: int) -> Results:
    bench, rows = Bench(to_sql_server=True), rows // 5
    bench.create("orders", ORDERS)
    bench.insert("orders", ORDERS, 1, rows)
    bench.once("source")
    yield "SQL Server sink: snapshot", bench.once("sink")
    workloads.churn(bench.source, ["orders"], ORDERS, rows)
    bench.once("source")
    yield "SQL Server sink: backlog", bench.once("sink")
    yield "verify, against SQL Server", bench.command(rows, "verify")
    bench.drop()


def polled(rows: int) -> Results:
    for title, options in {
        "Change Tracking backlog": 'mode = "change_tracking"',
        "watermark backlog": 'watermark = "modified"',
        "full refresh": 'mode = "full_refresh"',
    }.items():
        bench = Bench(options)
        bench.create("orders", ORDERS, cdc=False)
        bench.source.execute(f"ALTER DATABASE {bench.source.name} SET CHANGE_TRACKING = ON")
        bench.source.execute("ALTER TABLE orders ENABLE CHANGE_TRACKING")
        bench.once("source")
        bench.insert("orders", ORDERS, 1, rows)
        yield f"source: {title}", bench.once("source")
        bench.drop()


def wide(rows: int) -> Results:
    bench = Bench()
    bench.create("wide", WIDE)
    bench.insert("wide", WIDE, 1, rows // 10)
    yield "source: 100 columns", bench.once("source")
    yield "sink: 100 columns", bench.once("sink")
    bench.drop()


def large_values(_: int) -> Results:
    columns = {
        "id int PRIMARY KEY": "value",
        "body varchar(max)": f"REPLICATE(CAST(NEWID() AS varchar(max)), {10**7 // 36})",
    }
    bench, names = Bench(), [f"documents{number}" for number in range(24)]
    for name in names:
        bench.create(name, columns)
        bench.insert(name, columns, 1, 2)
    yield "source: 10 MB values in 24 tables, snapshot", bench.once("source")
    for name in names:
        bench.insert(name, columns, 3, 4)
    yield "source: 10 MB values in 24 tables, backlog", bench.once("source")
    bench.drop()


def transaction(rows: int) -> Results:
    columns = {"id int PRIMARY KEY": "value", "amount bigint": "value % 1009"}
    bench = Bench()
    bench.create("ledger", columns)
    bench.once("source")
    bench.insert("ledger", columns, 1, rows * 10)
    yield "source: one transaction", bench.once("source")
    yield "sink: one transaction", bench.once("sink")
    bench.drop()


def tables(rows: int) -> Results:
    count, bench = max(rows // 1000, 1), Bench()
    for table in range(count):
        bench.create(f"orders{table}", ORDERS)
        bench.insert(f"orders{table}", ORDERS, 1, 2000)
    yield f"source: {count:,} tables", bench.once("source")
    yield f"sink: {count:,} tables", bench.once("sink")
    yield f"verify: {count:,} tables", bench.command(count * 2000, "verify")
    yield f"check: {count:,} tables", bench.command(0, "check")
    yield f"status: {count:,} tables", bench.command(0, "status")
    idle = costs.while_idle(bench.file, "source", 5 + count / 40, lambda: time.sleep(20))
    yield f"source: {count:,} idle tables", idle
    bench.drop()


WORKLOADS: dict[str, Callable[[int], Results]] = {
    workload.__name__: workload
    for workload in (
        cdc,
        commands,
        operating,
        write_modes,
        sql_server,
        polled,
        wide,
        large_values,
        transaction,
        tables,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="scales every workload")
    parser.add_argument("--only", choices=WORKLOADS, nargs="+", default=list(WORKLOADS))
    arguments = parser.parse_args()
    print("| Run | Events | CPU, s | CPU per event, µs | Wall, s | Peak memory, MiB |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in arguments.only:
        for title, cost in WORKLOADS[name](arguments.rows):
            each = f"{cost.cpu_seconds * 1e6 / cost.events:.1f}" if cost.events else ""
            print(
                f"| {title} | {cost.events:,} | {cost.cpu_seconds:.2f} | {each} "
                f"| {cost.wall_seconds:.1f} | {cost.peak_mb:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
