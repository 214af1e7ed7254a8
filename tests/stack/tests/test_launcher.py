"""A private stack beside the shared one, as a fault test uses it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from snowflake_client import Snowflake

LAUNCHER = Path(__file__).parents[1] / "stack.py"


@pytest.fixture
def stack(tmp_path):
    def run(*arguments):
        subprocess.run([sys.executable, LAUNCHER, "--dir", tmp_path, *arguments], check=True)

    yield run
    run("down")


def read_env(directory):
    return dict(line.split("=", 1) for line in (directory / "env").read_text().splitlines())


def test_killed_servers_come_back_with_their_ports_and_data(stack, tmp_path, monkeypatch):
    services = ("kafka", "registry", "snowflake")
    stack("up", *services)
    env = read_env(tmp_path)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    kafka = {"bootstrap.servers": env["KAFKA_BROKERS"], "enable.metrics.push": False}
    registry = {"url": env["REGISTRY_URL"]}

    admin = AdminClient(kafka)
    admin.create_topics([NewTopic("t", 1)])["t"].result(60)
    producer = Producer(kafka)
    producer.produce("t", b"kept")
    assert producer.flush(60) == 0
    schema_id = SchemaRegistryClient(registry).register_schema("s", Schema('"long"'))
    session = Snowflake()
    session.execute("CREATE DATABASE D")
    session.execute("CREATE TABLE T AS SELECT 'kept' V")

    for service in services:
        stack("stop", service, "--kill")
    stack("up", *services)

    assert read_env(tmp_path) == env
    consumer = Consumer(kafka | {"group.id": "g", "enable.auto.commit": False})
    consumer.assign([TopicPartition("t", 0, 0)])
    assert consumer.poll(60).value() == b"kept"
    consumer.close()
    assert SchemaRegistryClient(registry).get_schema(schema_id).schema_str == '"long"'
    assert Snowflake("D").rows("SELECT V FROM T") == [("kept",)]


def test_up_leaves_a_running_server_alone_and_restart_does_not(stack, tmp_path):
    def pids():
        return json.loads((tmp_path / "run/state.json").read_text())["pids"]

    stack("up", "registry")
    first = pids()
    stack("up", "registry")
    assert pids() == first
    stack("restart", "registry")
    assert pids() != first


def test_down_spares_a_process_that_took_a_recorded_pid(stack, tmp_path):
    stack("up", "registry")
    stack("stop", "registry")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        file = tmp_path / "run/state.json"
        state = json.loads(file.read_text()) | {"pids": {"registry": stranger.pid}}
        file.write_text(json.dumps(state))
        stack("down")
        assert stranger.poll() is None
    assert not (tmp_path / "run").exists()
