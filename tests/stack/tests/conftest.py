import uuid

import pytest

from snowflake_client import Snowflake


@pytest.fixture
def database():
    name = f"TEST_{uuid.uuid4().hex.upper()}"
    admin = Snowflake()
    admin.execute(f"CREATE DATABASE {name}")
    yield name
    admin.execute(f"DROP DATABASE {name}")
    admin.close()


@pytest.fixture
def connect(database):
    sessions = []

    def connect(**parameters):
        sessions.append(Snowflake(database, **parameters))
        return sessions[-1]

    yield connect
    for session in sessions:
        session.close()


@pytest.fixture
def session(connect):
    return connect()
