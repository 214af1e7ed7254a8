"""Measures one source and one sink that carry many databases with the same tables."""

import argparse
import os
import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import Consumer, Message, TopicPartition

import costs
import events
import topics
import workloads
from copy_database import CopyDatabase
from launcher.tools import TARGET
from pipeline import Pipeline, PipelineError, Process
from source_database import SourceDatabase, text_literal
from target_database import TargetDatabase
from workloads import ORDERS

Results = Iterator[tuple[str, str]]

SETTLE_SECONDS = 10
IDLE_SECONDS = 60
SAMPLES = 20
LONGEST_PAUSE_SECONDS = 3
PATIENCE_MINUTES = 20


@dataclass(frozen=True)
class Shape:
    databases: int
    tables: int
    rows: int
    mode: str
    target: str


class Tenants:
    """Databases with the same tables and rows, and a login that owns them all."""

    def __init__(self, server: SourceDatabase, shape: Shape) -> None:
        self._server, self._shape, self._last_id = server, shape, shape.rows
        self.prefix, self.login = f"{server.name}_tenant", f"{server.name}_source"
        self.names = [f"{self.prefix}_{number:03}" for number in range(shape.databases)]
        self.tables = [f"orders{number}" for number in range(shape.tables)]
        # For each table, how many rows each database has.
        self.rows = {table: Counter(dict.fromkeys(self.names, shape.rows)) for table in self.tables}

    def create(self, cleanup: ExitStack) -> None:
        server, password = self._server, text_literal(os.environ["MSSQL_PASSWORD"])
        server.execute(f"CREATE LOGIN {self.login} WITH PASSWORD = {password}")
        cleanup.callback(server.execute, f"DROP LOGIN {self.login}")
        for name in self.names:
            server.execute(f"CREATE DATABASE {name}")
            cleanup.callback(self._drop, name)
            server.execute(f"USE {name}")
            self._fill()

    def insert(self, database: str, table: str) -> int:
        """Answers the new row's id, which no other row has."""
        self._last_id += 1
        insertion = workloads.insertion(table, ORDERS, self._last_id, self._last_id)
        self._server.execute(f"USE {database}; {insertion}")
        self.rows[table][database] += 1
        return self._last_id

    def usage(self) -> tuple[int, int]:
        """The login's highest number of connections, and its statements so far."""
        [(_, most, _, requests)] = self._server.rows(f"EXEC sim.usage '{self.login}'")
        return most, requests

    def _fill(self) -> None:
        server, is_captured = self._server, self._shape.mode == "cdc"
        server.execute(f"CREATE USER {self.login}; ALTER ROLE db_owner ADD MEMBER {self.login}")
        if is_captured:
            server.execute("EXEC sys.sp_cdc_enable_db")
        else:
            server.execute("ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON")
        for table in self.tables:
            workloads.create(server, table, ORDERS)
            server.execute(workloads.insertion(table, ORDERS, 1, self._shape.rows))
            if is_captured:
                workloads.capture(server, table)
            else:
                server.execute(f"ALTER TABLE {table} ENABLE CHANGE_TRACKING")

    def _drop(self, name: str) -> None:
        evict = f"ALTER DATABASE {name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE"
        self._server.execute(f"USE master; {evict}; DROP DATABASE {name}")


class Scene:
    """The tenants, a pipeline that reads them, its target, and a consumer of all its topics."""

    def __init__(self, shape: Shape, cleanup: ExitStack) -> None:
        self.tenants = Tenants(cleanup.enter_context(workloads.database()), shape)
        self.tenants.create(cleanup)
        run = cleanup.enter_context(topics.scratch("databases", self.tenants.tables))
        copy = CopyDatabase(run.prefix) if shape.target == "sqlserver" else None
        self._target = copy or TargetDatabase(run.prefix)
        cleanup.callback(self._target.drop)
        self.pipeline = Pipeline(
            run.prefix,
            TARGET / "bench" / run.prefix,
            self.tenants.prefix,
            options=f'mode = "{shape.mode}"',
            copy=copy.server.name if copy else "",
        )
        self._waiting_file = self.pipeline.file.with_name("wait.toml")
        self._write_files()
        settings = {"bootstrap.servers": os.environ["KAFKA_BROKERS"], "group.id": run.prefix}
        self._consumer = Consumer({**settings, "enable.auto.commit": False})
        cleanup.enter_context(closing(self._consumer))
        partitions = range(topics.PARTITIONS)
        self._consumer.assign(
            [TopicPartition(topic, at, 0) for topic in run.names.values() for at in partitions]
        )
        self.processes: dict[str, Process] = {}

    def _write_files(self) -> None:
        """Only the source logs in as the tenants' owner, so that `wait` is not counted with it."""
        file, prefix = self.pipeline.file, self.tenants.prefix
        text = (
            file.read_text()
            .replace(f'database = "{prefix}"', f'databases = ["{prefix}_*"]')
            .replace('name = "*.*"', 'name = "dbo.*"')
            .replace('flush_interval = "3s"', "")
        )
        self._waiting_file.write_text(text)
        file.write_text(text.replace("${MSSQL_USER}", self.tenants.login, 1))

    def cpu_seconds(self) -> dict[str, float]:
        for process in self.processes.values():
            process.require_running()
        return {name: costs.cpu_seconds(process.pid) for name, process in self.processes.items()}

    def next_event(self) -> Message:
        """A consumer sees it only once it is committed."""
        source = self.processes["source"]
        for _ in range(PATIENCE_MINUTES * 60):
            if (message := self._consumer.poll(1)) is None:
                source.require_running()
            elif message.error():
                raise PipelineError(f"no event came: {message.error()}")
            else:
                return message
        raise PipelineError(f"no event came\n{source.log_tail()}")

    def wait(self) -> None:
        costs.run(self._waiting_file, "wait", "--timeout", f"{PATIENCE_MINUTES}m")

    def check_target(self) -> None:
        target = self._target
        client = target.server if isinstance(target, CopyDatabase) else target.session
        for table, expected in self.tenants.rows.items():
            name = (
                f"dbo.{table}" if isinstance(target, CopyDatabase) else f"{target.name}.DBO.{table}"
            )
            rows = client.rows(f"SELECT _TR_DATABASE, COUNT(*) FROM {name} GROUP BY _TR_DATABASE")
            found = Counter({str(database): int(str(count)) for database, count in rows})
            if found != expected:
                lacking, extra = (
                    (expected - found).most_common(5),
                    (found - expected).most_common(5),
                )
                raise PipelineError(f"{name} lacks rows of {lacking} and has too many of {extra}")


@contextmanager
def scene(shape: Shape) -> Iterator[Scene]:
    with ExitStack() as cleanup:
        yield Scene(shape, cleanup)


def resident_mb(pid: int) -> float:
    found = re.search(r"VmRSS:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0.0


def first_load(made: Scene, launched: float) -> Results:
    """The two run side by side, so the sink's wall time includes the source's."""
    for _ in range(sum(rows.total() for rows in made.tenants.rows.values())):
        made.next_event()
    ends = {"source": (time.monotonic(), made.cpu_seconds()["source"])}
    made.wait()
    ends["sink"] = time.monotonic(), made.cpu_seconds()["sink"]
    made.check_target()
    for name, (ended, cpu) in ends.items():
        yield f"First load, {name}", f"{ended - launched:.1f} s, {cpu:.1f} s of CPU"


def idle(made: Scene) -> Results:
    time.sleep(SETTLE_SECONDS)
    began, before, (_, statements) = time.monotonic(), made.cpu_seconds(), made.tenants.usage()
    time.sleep(IDLE_SECONDS)
    elapsed, after = time.monotonic() - began, made.cpu_seconds()
    yield "Idle source, statements", f"{(made.tenants.usage()[1] - statements) / elapsed:.1f}/s"
    for name, process in made.processes.items():
        yield f"Idle {name}, CPU", f"{(after[name] - before[name]) / elapsed:.2%} of a core"
        yield f"Idle {name}, memory", f"{resident_mb(process.pid):.0f} MiB"


def lag(made: Scene) -> Results:
    """No database is chosen twice while there are others."""
    tenants, seconds = made.tenants, []
    order = random.sample(tenants.names, len(tenants.names))
    for sample in range(SAMPLES):
        time.sleep(random.uniform(0, LONGEST_PAUSE_SECONDS))
        new_id = tenants.insert(order[sample % len(order)], random.choice(tenants.tables))
        committed = time.monotonic()
        while events.decode(made.next_event().value())["after"]["id"] != new_id:
            pass
        seconds.append(time.monotonic() - committed)
    figure = f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s"
    yield "Commit in an idle database to commit in Kafka", figure


def change_everywhere(made: Scene) -> Results:
    made.wait()
    began, before = time.monotonic(), made.cpu_seconds()
    for database in made.tenants.names:
        made.tenants.insert(database, made.tenants.tables[0])
    made.wait()
    elapsed, after = time.monotonic() - began, made.cpu_seconds()
    made.check_target()
    title = "A new row in every database"
    yield f"{title}, to the target", f"{elapsed:.1f} s"
    for name in made.processes:
        yield f"{title}, {name}", f"{after[name] - before[name]:.2f} s of CPU"


def restart(made: Scene, running: ExitStack) -> Results:
    launched = start(made, running)
    made.wait()
    yield "Restart, until `wait` returns", f"{time.monotonic() - launched:.1f} s"
    for name, cpu in made.cpu_seconds().items():
        peak = costs.peak_mb(made.processes[name].pid)
        yield f"Restart, {name}", f"{cpu:.1f} s of CPU, {peak:.0f} MiB"


def start(made: Scene, running: ExitStack) -> float:
    """Answers when the processes were launched."""
    launched = time.monotonic()
    for name in ("source", "sink"):
        made.processes[name] = running.enter_context(made.pipeline.start(name))
    return launched


def measure(shape: Shape) -> Results:
    with scene(shape) as made, ExitStack() as running:
        yield from first_load(made, start(made, running))
        yield from idle(made)
        yield from lag(made)
        yield from change_everywhere(made)
        for name, process in made.processes.items():
            yield f"Peak memory, {name}", f"{costs.peak_mb(process.pid):.0f} MiB"
        running.close()
        yield from restart(made, running)
        yield "Most connections at once, source", str(made.tenants.usage()[0])


def counts(text: str) -> list[int]:
    return [int(count) for count in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--databases", type=counts, default=[50, 500], help="such as 50,500")
    parser.add_argument("--tables", type=int, default=20, help="in each database")
    parser.add_argument("--rows", type=int, default=10, help="in each table")
    parser.add_argument("--mode", choices=["cdc", "change_tracking"], default="cdc")
    parser.add_argument("--target", choices=["snowflake", "sqlserver"], default="snowflake")
    arguments = parser.parse_args()
    if min(*arguments.databases, arguments.tables, arguments.rows) < 1:
        parser.error("--databases, --tables and --rows must be at least 1")
    print("| Databases | Measure | Result |\n|---|---|---|")
    for count in arguments.databases:
        shape = Shape(count, arguments.tables, arguments.rows, arguments.mode, arguments.target)
        for title, figure in measure(shape):
            print(f"| {count:,} | {title} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
