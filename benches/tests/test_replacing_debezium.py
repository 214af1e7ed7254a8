"""Tailrace takes over from the real connector, and is compared with one that runs throughout."""

import json
import os
import re
import subprocess
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest

import debezium
import debezium_records
import samples
import topics
import workloads
from debezium import JSON, JSON_CONVERTER
from debezium_records import Comparison
from launcher import connect, tools
from pipeline import BINARY
from waiting import became_true

SECONDS = 240
REPEATS = 100
# The connectors that are replaced fail at a record that is larger, inside a transaction.
LARGEST_RECORD = 200_000
AVRO = {
    f"{part}.converter{key}": value
    for part in ("key", "value")
    for key, value in [
        ("", "io.confluent.connect.avro.AvroConverter"),
        (".schema.registry.url", os.environ["REGISTRY_URL"]),
    ]
} | {"schema.name.adjustment.mode": "avro", "field.name.adjustment.mode": "avro"}
NOTICES = {
    "include.schema.changes": True,
    "provide.transaction.metadata": True,
    "heartbeat.interval.ms": 1000,
}
UNWRAP = {
    "transforms": "unwrap",
    "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
}


def modes(decimal, time, binary):
    names = ("decimal.handling.mode", "time.precision.mode", "binary.handling.mode")
    return dict(zip(names, (decimal, time, binary), strict=True))


# Each connector's settings, and what `init` reads. "nothing" has no connector before Tailrace.
CASES = {
    "json": (JSON | NOTICES, "url"),
    "avro": (AVRO | NOTICES, "file"),
    "plain json": (
        JSON
        | modes("string", "isostring", "hex")
        | {"key.converter.schemas.enable": False, "value.converter.schemas.enable": False}
        | {"tombstones.on.delete": False, "message.key.columns": "dbo.bulk:id,part"},
        "file",
    ),
    "flat avro": (
        AVRO
        | modes("double", "connect", "base64")
        | UNWRAP
        | {
            "transforms.unwrap.delete.tombstone.handling.mode": "rewrite-with-tombstone",
            "transforms.unwrap.add.fields": "op,table:origin,source.ts_ms,change_lsn,lsn",
            "transforms.unwrap.add.headers": "op,db,event_serial_no",
        },
        "url",
    ),
    "flat json": (JSON | modes("precise", "microseconds", "base64-url-safe") | UNWRAP, "url"),
    "new json": (JSON | NOTICES, "nothing"),
    "new avro": (AVRO | NOTICES | modes("precise", "nanoseconds", "bytes"), "nothing"),
}
MORE_TABLES = {
    "bulk": {"id": "int PRIMARY KEY", "part": "int NOT NULL", "note": "varchar(max)"},
    "odd one-é": {
        "[1st key]": "nvarchar(20) NOT NULL DEFAULT N'é'",
        "token": "uniqueidentifier NOT NULL",
        "price": "decimal(9,2) DEFAULT 1.5",
        "flag": "bit DEFAULT 0",
        "weight": "real NOT NULL DEFAULT 0.1",
        "size": "smallint NOT NULL DEFAULT 3",
        "PRIMARY KEY": "([1st key], token)",
    },
}
TABLES = samples.TABLES | MORE_TABLES
ODD_ROWS = (
    "INSERT [odd one-é] ([1st key], token) VALUES (N'😀\"/' + NCHAR(31), NEWID()), (N'é', NEWID())"
)


def tailrace(directory, *arguments):
    command = [BINARY, *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=SECONDS)


def succeed(directory, *arguments):
    ended = tailrace(directory, *arguments)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


class Case:
    def __init__(self, name, rival, source, running):
        self.settings, self.reads = CASES[name]
        self.worker, self.directory = rival.worker, tools.TARGET / "bench/replacing" / name
        self.directory.mkdir(parents=True, exist_ok=True)
        self.ours, self.theirs = (
            running.enter_context(topics.scratch(source.name, TABLES)) for _ in range(2)
        )
        config, other = (
            rival.config(run, source.name, "initial") | self.settings | {"poll.interval.ms": 200}
            for run in (self.ours, self.theirs)
        )
        (self.directory / "connector.json").write_text(json.dumps({"name": "x", "config": config}))
        self.worker.create(self.theirs.prefix, other)
        if self.reads != "nothing":
            limit = {"producer.override.max.request.size": LARGEST_RECORD}
            self.worker.create(self.ours.prefix, config | limit)
        self.output = self.directory / "sink.txt"
        self.output.write_text("")
        sink = {
            "connector.class": "org.apache.kafka.connect.file.FileStreamSinkConnector",
            "file": self.output,
            "topics": ",".join(self.ours.names.values()),
        }
        converters = {key: value for key, value in config.items() if ".converter" in key}
        self.worker.create(f"{self.ours.prefix}-sink", sink | converters)

    def init(self):
        url = f"{self.worker.url}/connectors/{self.ours.prefix}"
        place = url if self.reads == "url" else "connector.json"
        options = ["--ca-file", os.environ["MSSQL_CA_FILE"], "--name", f"{self.ours.prefix}_own"]
        options += ["--brokers", os.environ["KAFKA_BROKERS"], "--force"]
        report = succeed(self.directory, "init", "--from-debezium", place, *options)
        file = self.directory / "tailrace.toml"
        text = file.read_text().replace("[debezium]\n", '[debezium]\non_lossy_value = "write"\n')
        file.write_text(text)
        return report

    def state(self, name):
        return [
            it["state"] for it in self.worker.request("GET", f"/connectors/{name}/status")["tasks"]
        ]

    def wait(self, condition):
        self.worker.wait(self.theirs.prefix, condition, SECONDS)

    def last_transaction_has_ended(self):
        last = debezium_records.read(self.theirs, "transactions")[-1].payload
        return last["status"] == "END" and samples.LAST in str(last["data_collections"])


def fill(source):
    for table, columns in MORE_TABLES.items():
        source.execute(f"CREATE TABLE [{table}] ({', '.join(map(' '.join, columns.items()))})")
    rows = source.execute("INSERT [bulk] SELECT value, 0, NULL FROM GENERATE_SERIES(1, 60)")
    rows += source.execute(ODD_ROWS)
    for table in MORE_TABLES:
        workloads.capture(source, table)
    return rows + samples.create(source, REPEATS)


@pytest.fixture(scope="module")
def replaced():
    file_sink = connect.install_plugin(tools.SOURCES / "connect/file-sink.xml")
    with ExitStack() as running:
        source = running.enter_context(workloads.database())
        rival = running.enter_context(debezium.start({}, [file_sink]))
        rows = fill(source)
        cases = {name: Case(name, rival, source, running) for name in CASES}
        earlier = [case for case in cases.values() if case.reads != "nothing"]
        for case in cases.values():
            if case.reads == "nothing":
                case.init()
                succeed(case.directory, "source", "--once")
            case.wait(lambda it=case: min(it.ours.offsets(), it.theirs.offsets()) >= rows)
        first = cases["json"]
        first.report = first.init()
        first.refusal = tailrace(first.directory, "source", "--once")

        source.execute("UPDATE [bulk] SET id = id + 1 WHERE id > 50; DELETE [bulk] WHERE id < 5")
        source.execute(
            "BEGIN TRAN; UPDATE [odd one-é] SET size = 4; "
            "UPDATE lines SET amount = 7 WHERE id > 15; "
            "UPDATE [bulk] SET part = 1, note = CASE WHEN id = 30 THEN "
            f"REPLICATE(CAST('x' AS varchar(max)), {LARGEST_RECORD}) END; "
            "UPDATE lines SET amount = 8 WHERE id > 17; COMMIT"
        )
        for case in earlier:
            case.wait(lambda it=case: it.state(it.ours.prefix) == ["FAILED"])
            rival.worker.request("PUT", f"/connectors/{case.ours.prefix}/stop")
        for case in earlier:
            case.wait(lambda it=case: not it.state(it.ours.prefix))
            case.of_connector = {table: debezium_records.read(case.ours, table) for table in TABLES}
            case.init()
            succeed(case.directory, "source", "--once")

        source.execute(f"{ODD_ROWS}; UPDATE [odd one-é] SET price = NULL; DELETE [odd one-é]")
        source.execute("UPDATE [bulk] SET id = id + 1, note = NULL")
        samples.change(source, REPEATS)
        for case in cases.values():
            succeed(case.directory, "source", "--once")
            case.wait(lambda it=case: it.theirs.offsets(samples.LAST))
        for case in cases.values():
            if "provide.transaction.metadata" in case.settings:
                case.wait(case.last_transaction_has_ended)
            case.comparison = compare(case)
        yield cases


def compare(case):
    comparison = Comparison(case.ours, case.theirs)
    for table, columns in TABLES.items():
        comparison.topic(table, columns)
    if "provide.transaction.metadata" in case.settings:
        comparison.topic("transactions", {})
        comparison.in_order("schema changes", lambda it: it.payload["source"]["table"])
        ours, theirs = (debezium_records.read(it, "heartbeats") for it in (case.ours, case.theirs))
        assert ours[-1].key == theirs[-1].key
        comparison.pair("heartbeat", {}, ours[-1], theirs[-1])
    return comparison


@pytest.mark.parametrize("name", CASES)
def test_the_records_are_those_of_an_uninterrupted_connector(replaced, name):
    comparison = replaced[name].comparison
    assert not comparison.faults, "\n".join(comparison.faults[:12])
    assert comparison.pairs > 300


def test_the_guide_lists_exactly_the_differences_that_occur(replaced):
    explained = sum((case.comparison.explained for case in replaced.values()), Counter())
    guide = (Path(__file__).parents[2] / "docs/reference/debezium.md").read_text()
    table = guide.partition("## Differences")[2].partition("\n## ")[0]
    assert set(explained) == set(debezium_records.RULES)
    assert re.findall(r"^\| ([a-z ]+) \|", table, re.MULTILINE) == list(debezium_records.RULES)


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1] != "nothing"])
def test_a_key_stays_in_the_partition_that_the_connector_chose(replaced, name):
    case, shared = replaced[name], 0
    for table in TABLES:
        partitions, all_records = defaultdict(set), debezium_records.read(case.ours, table)
        for record in filter(lambda it: it.key, all_records):
            partitions[record.key].add(record.partition)
        assert all(len(each) == 1 for each in partitions.values()), table
        written = Counter(it.key for it in all_records)
        written.subtract(it.key for it in case.of_connector[table])
        shared += len(set(+written) & {it.key for it in case.of_connector[table]})
    assert shared > 50


def test_the_connector_stopped_inside_a_transaction(replaced):
    rows = [it.payload["after"] for it in replaced["json"].of_connector["bulk"] if it.payload]
    assert 0 < sum(1 for row in rows if row and row["part"] == 1) < 50


@pytest.mark.parametrize("name", CASES)
def test_a_connect_sink_that_ran_throughout_has_read_every_record_once(replaced, name):
    case = replaced[name]
    count = sum(len(list(case.theirs.read(table))) for table in TABLES)

    def lines():
        return len(re.findall(rb"^(?:Struct)?\{|^null$", case.output.read_bytes(), re.MULTILINE))

    became_true(lambda: lines() >= count, SECONDS)
    assert (lines(), case.state(f"{case.ours.prefix}-sink")) == (count, ["RUNNING"])


def test_a_running_connector_is_refused_and_init_names_what_it_leaves(replaced):
    case = replaced["json"]
    assert case.refusal.returncode == 1
    assert f"{case.worker.url}/connectors/{case.ours.prefix}/stop" in case.refusal.stderr
    assert "Not carried over, so check what depends on them: producer.override" in case.report
    written = (case.directory / "tailrace.toml").read_text()
    assert os.environ["MSSQL_PASSWORD"] not in case.report + written
    assert JSON_CONVERTER not in case.report
