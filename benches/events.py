"""Decodes either tool's topic, with a library that neither uses."""

import io
import json
import os
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import fastavro
from confluent_kafka import Message
from confluent_kafka.schema_registry import SchemaRegistryClient

from topics import Topics

Record = dict[str, Any]


class Event(NamedTuple):
    key: Record | None
    # Empty in a tombstone.
    value: Record
    partition: int | None
    headers: list[str]

    @property
    def op(self) -> str:
        return str(self.value.get("op", "tombstone"))

    @property
    def position(self) -> tuple[str, str]:
        """In the log, as far as the event tells. A snapshot comes first."""
        source = self.value["source"]
        return source["commit_lsn"] or "", source.get("change_lsn") or ""


@cache
def schema_text(schema_id: int) -> str:
    with SchemaRegistryClient({"url": os.environ["REGISTRY_URL"]}) as registry:
        return registry.get_schema(schema_id).schema_str or ""


@cache
def _schema(schema_id: int) -> Any:
    """Times stay the numbers that were written, since Python's own types would round them."""

    def plain(node: Record) -> Record:
        return node if node.get("logicalType") == "decimal" else node | {"logicalType": "none"}

    return fastavro.parse_schema(json.loads(schema_text(schema_id), object_hook=plain))


def decode(framed: bytes | None) -> Any:
    if framed is None:
        return None
    return fastavro.schemaless_reader(io.BytesIO(framed[5:]), _schema(int.from_bytes(framed[1:5])))


def headers(message: Message) -> list[tuple[str, Any]]:
    found = message.headers() or []
    return list(found.items() if isinstance(found, dict) else found)


def read(run: Topics, table: str) -> Iterator[Event]:
    for message in run.read(table):
        names = [name for name, _ in headers(message)]
        key, value = decode(message.key()), decode(message.value())
        yield Event(key, value or {}, message.partition(), names)
