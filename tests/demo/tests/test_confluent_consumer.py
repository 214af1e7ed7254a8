"""Our topics, as a consumer built on Confluent's own libraries reads them."""

import os
import time
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from dataset import Column, Table
from pipeline import Pipeline

PARTITIONS = 3
ITEMS = Table(
    "dbo",
    "Items",
    ["Id"],
    [
        Column("Id", "int"),
        Column("Name", "nvarchar(20)", nullable=True),
        Column("Price", "decimal(9,2)"),
        Column("Added", "date"),
    ],
    [[number, f"é{number}", "1.50", "2024-02-29"] for number in range(1, 31)],
)


class Event(NamedTuple):
    partition: int
    raw_key: bytes
    key: dict
    value: dict


def kafka():
    return {"bootstrap.servers": os.environ["KAFKA_BROKERS"], "enable.metrics.push": False}


def read(topic):
    consumer = Consumer(kafka() | {"group.id": topic, "enable.partition.eof": True})
    consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in range(PARTITIONS)])
    decode = AvroDeserializer(SchemaRegistryClient({"url": os.environ["REGISTRY_URL"]}))
    events, ended = [], set()
    while len(ended) < PARTITIONS:
        message = consumer.poll(60)
        assert message is not None, f"{topic} did not end"
        if message.error():
            assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
            ended.add(message.partition())
        elif message.value() is not None:
            key = decode(message.key(), SerializationContext(topic, MessageField.KEY))
            value = decode(message.value(), SerializationContext(topic, MessageField.VALUE))
            events.append(Event(message.partition(), message.key(), key, value))
    consumer.close()
    return sorted(events, key=lambda event: event.value["source"]["seq"])


def java_partitions(topic, keys):
    """Where librdkafka's copy of Java's partitioner sends these keys."""
    admin = AdminClient(kafka())
    admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result(60)
    producer = Producer(kafka() | {"partitioner": "murmur2_random"})
    landed = {}

    def record(error, message):
        assert error is None
        landed[message.key()] = message.partition()

    for key in keys:
        producer.produce(topic, b"", key, on_delivery=record)
    assert producer.flush(60) == 0
    return landed


def item(number, name, price="1.50"):
    return {"Id": number, "Name": name, "Price": Decimal(price), "Added": date(2024, 2, 29)}


@pytest.fixture
def events(source, tmp_path):
    source.add(ITEMS)
    pipeline = Pipeline(source.name, tmp_path)
    pipeline.catch_up("source")
    source.execute("INSERT INTO dbo.Items VALUES (31, NULL, -0.01, '2024-02-29')")
    source.execute("UPDATE dbo.Items SET Price = 9999999.99 WHERE Id = 1")
    source.execute("DELETE FROM dbo.Items WHERE Id = 2")
    pipeline.catch_up("source")
    return read(f"{source.name}.{source.name}.dbo.Items")


def test_the_envelope_holds_each_change(source, events):
    values = [event.value for event in events]
    seen = [(v["op"], v["before"], v["after"], v["deleted"]) for v in values]
    snapshot = [("r", None, item(number, f"é{number}"), False) for number in range(1, 31)]
    assert sorted(seen[:30], key=lambda change: change[2]["Id"]) == snapshot
    assert seen[30:] == [
        ("c", None, item(31, None, "-0.01"), False),
        ("u", item(1, "é1"), item(1, "é1", "9999999.99"), False),
        ("d", item(2, "é2"), None, True),
    ]
    assert [e.key for e in events] == [{"Id": (v["after"] or v["before"])["Id"]} for v in values]

    origins = [value["source"] for value in values]
    assert {(o["db"], o["schema"], o["table"]) for o in origins} == {(source.name, "dbo", "Items")}
    assert len({origin["seq"] for origin in origins}) == len(events)
    insert, update, delete = origins[30:]
    assert insert["commit_lsn"] < update["commit_lsn"] < delete["commit_lsn"]
    for milliseconds in (delete["ts_ms"], values[-1]["ts_ms"]):
        assert milliseconds / 1000 == pytest.approx(time.time(), abs=600)


def test_keys_land_where_javas_partitioner_puts_them(source, events):
    expected = java_partitions(f"{source.name}.reference", {event.raw_key for event in events})
    assert [event.partition for event in events] == [expected[event.raw_key] for event in events]
    assert {event.partition for event in events} == set(range(PARTITIONS))
