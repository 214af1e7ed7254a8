"""Debezium's SQL Server connector, unmodified, on a Kafka Connect worker of its own."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import costs
import topics
from costs import Cost
from launcher import connect, tools
from topics import Topics
from workloads import Workload

HOME = tools.TARGET / "bench/debezium"
RUN_SECONDS = 3600

JAVA_FLAGS = (
    "-Xmx512m",
    # Made for throughput. It cost no more CPU than G1, and less memory.
    "-XX:+UseParallelGC",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)

# Tailrace's guarantees and compression, with batches large enough to be cheap.
PRODUCER = {
    "producer.acks": "all",
    "producer.enable.idempotence": True,
    "producer.max.in.flight.requests.per.connection": 5,
    "producer.compression.type": "lz4",
    "producer.batch.size": 262_144,
    "producer.linger.ms": 20,
    "producer.max.request.size": topics.MAX_MESSAGE_BYTES,
}

# It does nothing that Tailrace does not, and asks the server seldom.
TUNING = {
    "tombstones.on.delete": False,
    "extended.headers.enabled": False,
    "statistics.metrics.enabled": False,
    "snapshot.isolation.mode": "read_committed",
    "max.iteration.transactions": 5000,
    "poll.interval.ms": 10,
}
# The default queue of 8,192 large events would not fit the heap.
TUNING_FOR_LARGE_EVENTS = {"max.batch.size": 128, "max.queue.size": 512}

JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
JSON: dict[str, object] = {"key.converter": JSON_CONVERTER, "value.converter": JSON_CONVERTER}


class Debezium:
    def __init__(self, worker: connect.Worker, settings: Mapping[str, object]) -> None:
        self.worker, self._settings = worker, settings
        self.writes_json = False
        self._trust = {"driver.trustStore": f"{HOME}/ca.p12", "driver.trustStorePassword": "public"}
        tools.run("keytool", "-importcert", "-noprompt", "-file", os.environ["MSSQL_CA_FILE"],
                  "-keystore", HOME / "ca.p12", "-storepass", "public")  # fmt: skip

    def config(self, run: Topics, database: str, mode: str) -> dict[str, object]:
        """A connector's settings, for that snapshot mode."""
        return {
            "connector.class": "io.debezium.connector.sqlserver.SqlServerConnector",
            "topic.prefix": run.prefix,
            "database.hostname": os.environ["MSSQL_HOST"],
            "database.port": os.environ["MSSQL_PORT"],
            "database.user": os.environ["MSSQL_USER"],
            "database.password": os.environ["MSSQL_PASSWORD"],
            "database.names": database,
            "driver.encrypt": True,
            # The most that the driver allows with TLS.
            "driver.packetSize": 16_384,
            "snapshot.mode": mode,
            "include.schema.changes": False,
            "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
            "schema.history.internal.file.filename": str(HOME / f"{run.prefix}.history"),
            **self._trust,
            **self._settings,
        }

    @contextmanager
    def connector(
        self, run: Topics, database: str, mode: str, after: str | None = None
    ) -> Iterator[None]:
        """Runs in that snapshot mode, as if it had already read up to the LSN `after`."""
        config = self.config(run, database, mode) | (JSON if self.writes_json else {})
        self.worker.create(run.prefix, config, "STOPPED" if after else "RUNNING")
        try:
            if after:
                position = {
                    "partition": {"server": run.prefix, "database": database},
                    "offset": {"commit_lsn": after, "change_lsn": "NULL", "event_serial_no": 1},
                }
                path = f"/connectors/{run.prefix}"
                self.worker.request("PATCH", f"{path}/offsets", {"offsets": [position]})
                self.worker.request("PUT", f"{path}/resume")
            yield
        finally:
            self.worker.delete(run.prefix)

    def wait(self, run: Topics, condition: Callable[[], object]) -> None:
        self.worker.wait(run.prefix, condition, RUN_SECONDS)

    def warm_up(self, workload: Workload, cpu_seconds: float) -> None:
        """Repeats the workload until the JVM has spent that long on it, and so has compiled it."""
        enough = self._cpu_seconds() + cpu_seconds
        while self._cpu_seconds() < enough:
            self.run(workload, cut_short=lambda: self._cpu_seconds() >= enough)

    def run(self, workload: Workload, cut_short: Callable[[], bool] = lambda: False) -> Cost:
        """The whole worker's cost, from a new connector's creation to its last event."""
        with topics.scratch(workload.database, workload.tables) as run:

            def is_done() -> bool:
                # Asking for many topics' ends would keep the broker busy.
                time.sleep(len(workload.tables) / 1000)
                return run.offsets() >= workload.events or cut_short()

            costs.forget_peak(self.worker.pid)
            started, before = time.monotonic(), self._cpu_seconds()
            # `recovery` reads the tables' definitions, which a resumed connector would have stored.
            mode = "recovery" if workload.after else "initial_only"
            with self.connector(run, workload.database, mode, workload.after):
                self.wait(run, is_done)
                used, wall = self._cpu_seconds() - before, time.monotonic() - started
                peak = costs.peak_mb(self.worker.pid)
            return Cost(run.offsets(), used, wall, peak)

    def _cpu_seconds(self) -> float:
        return costs.cpu_seconds(self.worker.pid)


@contextmanager
def start(settings: Mapping[str, object], other_plugins: Sequence[Path] = ()) -> Iterator[Debezium]:
    """`settings` go to each of its connectors."""
    plugin = connect.install_plugin(Path(__file__).with_name("debezium.xml"))
    with connect.worker(HOME, [plugin, *other_plugins], PRODUCER, JAVA_FLAGS) as worker:
        yield Debezium(worker, settings)
