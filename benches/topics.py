"""The topics of one run, through a client that neither tool uses."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from waiting import became_true

PARTITIONS = 3
MAX_MESSAGE_BYTES = 32 << 20
TIMEOUT_SECONDS = 120


class Topics:
    """Those under one prefix, by default a new one, named as both tools name them."""

    def __init__(self, database: str, tables: Iterable[str], prefix: str = "") -> None:
        self.prefix = prefix or f"run_{uuid.uuid4().hex[:8]}"
        self.names = {
            table: re.sub(r"[^\w.-]", "_", f"{self.prefix}.{database}.dbo.{table}", flags=re.ASCII)
            for table in tables
        }
        # Debezium's topics for what is not a row. The brokers create no topic by themselves.
        self.others = {
            "schema changes": self.prefix,
            "transactions": f"{self.prefix}.transaction",
            "heartbeats": f"__debezium-heartbeat.{self.prefix}",
        }
        self._client = {"bootstrap.servers": os.environ["KAFKA_BROKERS"]}
        self._admin = AdminClient({**self._client})

    def create(self) -> None:
        config = {"max.message.bytes": str(MAX_MESSAGE_BYTES)}
        new = [NewTopic(name, PARTITIONS, config=config) for name in self.names.values()]
        new += [NewTopic(name, 1) for name in self.others.values()]
        for done in self._admin.create_topics(new, request_timeout=TIMEOUT_SECONDS).values():
            done.result()

        def have_leaders() -> bool:
            try:
                return self.offsets() == 0
            except KafkaException:
                return False

        if not became_true(have_leaders, TIMEOUT_SECONDS):
            raise TimeoutError(f"the topics of {self.prefix} have no leaders")

    def offsets(self, *tables: str) -> int:
        """The sum of their ends: events, and the markers of transactions if there are any."""
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        wanted = dict.fromkeys(self._partitions(tables or self.names), latest)
        ends = self._admin.list_offsets(wanted, request_timeout=TIMEOUT_SECONDS)
        return sum(end.result().offset for end in ends.values())

    def read(self, table: str) -> Iterator[Message]:
        """All that is committed."""
        settings = {"group.id": self.prefix, "enable.partition.eof": True}
        consumer = Consumer({**self._client, **settings, "enable.auto.commit": False})
        partitions = self._partitions([table])
        consumer.assign([TopicPartition(it.topic, it.partition, 0) for it in partitions])
        ended: set[int | None] = set()
        while len(ended) < len(partitions):
            if (message := consumer.poll(TIMEOUT_SECONDS)) is None:
                raise TimeoutError(f"{partitions[0].topic} could not be read to its end")
            if not (error := message.error()):
                yield message
            elif error.code() == KafkaError._PARTITION_EOF:
                ended.add(message.partition())
            else:
                raise KafkaException(error)
        consumer.close()

    def delete(self) -> None:
        known = self._admin.list_topics(timeout=TIMEOUT_SECONDS).topics
        if own := [name for name in known if self.prefix in name]:
            for done in self._admin.delete_topics(own, request_timeout=TIMEOUT_SECONDS).values():
                done.result()

    def _partitions(self, tables: Iterable[str]) -> list[TopicPartition]:
        counts = {(self.names | self.others)[it]: it not in self.others for it in tables}
        return [
            TopicPartition(name, at)
            for name, is_of_table in counts.items()
            for at in range(PARTITIONS if is_of_table else 1)
        ]


@contextmanager
def scratch(database: str, tables: Iterable[str]) -> Iterator[Topics]:
    topics = Topics(database, tables)
    try:
        topics.create()
        yield topics
    finally:
        topics.delete()
