"""The registry, as Confluent's own client sees it."""

import json
import os
import uuid

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext

ID = {"name": "id", "type": "int"}
LONG_ID = {"name": "id", "type": "long"}
REQUIRED = {"name": "note", "type": "string"}
OPTIONAL = {"name": "note", "type": ["null", "string"], "default": None}
OPTIONAL_NUMBER = {"name": "note", "type": ["null", "int"], "default": None}


def client():
    """A new one each time, since the client caches its answers."""
    return SchemaRegistryClient({"url": os.environ["REGISTRY_URL"]})


def record(*fields):
    return Schema(json.dumps({"type": "record", "name": "Row", "fields": fields}), "AVRO")


def failure(action, *arguments):
    with pytest.raises(SchemaRegistryError) as caught:
        action(*arguments)
    return caught.value.http_status_code, caught.value.error_code


@pytest.fixture
def subject():
    return f"test.{uuid.uuid4().hex}-value"


def test_a_schema_is_found_by_id_text_and_version(subject):
    first = client().register_schema(subject, record(ID))
    second = client().register_schema(subject, record(ID, OPTIONAL))

    assert client().register_schema(subject, record(ID)) == first
    assert client().register_schema(f"other.{subject}", record(ID)) == first
    assert client().lookup_schema(subject, record(ID, OPTIONAL)).version == 2
    assert client().get_versions(subject) == [1, 2]
    assert client().get_version(subject, 1).schema_id == first
    assert client().get_latest_version(subject).schema_id == second
    assert subject in client().get_subjects()


def test_properties_and_scales_make_different_schemas(subject):
    def price(scale, column):
        decimal = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": scale}
        return record({"name": "price", "type": decimal, "column": column})

    client().set_compatibility(subject, "NONE")
    schemas = [price(2, "Price"), price(3, "Price"), price(2, "PRICE")]
    ids = [client().register_schema(subject, schema) for schema in schemas]
    assert [json.loads(client().get_schema(each).schema_str) for each in ids] == [
        json.loads(schema.schema_str) for schema in schemas
    ]


@pytest.mark.parametrize(
    ("level", "history", "new", "accepted"),
    [
        (None, [[ID]], [ID, OPTIONAL], True),
        (None, [[ID]], [ID, REQUIRED], False),
        (None, [[ID, REQUIRED]], [ID], True),
        (None, [[ID]], [LONG_ID], True),
        (None, [[LONG_ID]], [ID], False),
        (None, [[ID, OPTIONAL]], [ID, OPTIONAL_NUMBER], False),
        (None, [[ID, OPTIONAL], [ID]], [ID, OPTIONAL_NUMBER], True),
        ("BACKWARD_TRANSITIVE", [[ID, OPTIONAL], [ID]], [ID, OPTIONAL_NUMBER], False),
        ("FORWARD", [[ID]], [ID, REQUIRED], True),
        ("FORWARD", [[ID, REQUIRED]], [ID], False),
        ("FULL", [[ID]], [LONG_ID], False),
        ("NONE", [[LONG_ID]], [REQUIRED], True),
    ],
)
def test_compatibility(subject, level, history, new, accepted):
    if level:
        client().set_compatibility(subject, level)
        assert client().get_compatibility(subject) == level
    for fields in history:
        client().register_schema(subject, record(*fields))

    assert client().test_compatibility_all_versions(subject, record(*new)) == accepted
    if accepted:
        assert client().test_compatibility(subject, record(*new))
        client().register_schema(subject, record(*new))
    else:
        assert failure(client().register_schema, subject, record(*new)) == (409, 409)


def test_errors_have_confluents_codes(subject):
    assert client().get_compatibility() == "BACKWARD"
    assert failure(client().get_versions, subject) == (404, 40401)
    client().register_schema(subject, record(ID))
    assert failure(client().get_version, subject, 2) == (404, 40402)
    assert failure(client().lookup_schema, subject, record(LONG_ID)) == (404, 40403)
    assert failure(client().get_schema, 10**9) == (404, 40403)
    assert failure(client().get_compatibility, subject) == (404, 40408)
    assert failure(client().register_schema, subject, record({"name": "x"})) == (422, 42201)
    assert failure(client().set_compatibility, subject, "SIDEWAYS") == (422, 42203)


def test_confluents_serializers_round_trip(subject):
    context = SerializationContext(subject.removesuffix("-value"), MessageField.VALUE)
    framed = AvroSerializer(client(), record(ID))({"id": 7}, context)
    assert AvroDeserializer(client())(framed, context) == {"id": 7}
