"""Connections to the server under test, through python-tds and over TLS."""

import os
import time
import uuid

import pytds
import pytest


class Client:
    def __init__(self, database, user=None, password=None, **options):
        self.database = database
        self.connection = pytds.connect(
            os.environ["MSSQL_HOST"],
            port=int(os.environ["MSSQL_PORT"]),
            user=user or os.environ["MSSQL_USER"],
            password=password or os.environ["MSSQL_PASSWORD"],
            database=database,
            cafile=os.environ["MSSQL_CA_FILE"],
            # python-tds can match only host names, and the stack is reached by address.
            validate_host=False,
            disable_connect_retry=True,
            **{"autocommit": True, **options},
        )
        self.cursor = self.connection.cursor()

    def rows(self, sql, *parameters):
        """Runs a batch to its end and returns its last result set."""
        self.cursor.execute(sql, parameters or None)
        rows = []
        while True:
            if self.cursor.description:
                rows = [tuple(row) for row in self.cursor.fetchall()]
            if not self.cursor.nextset():
                return rows

    def column(self, sql, *parameters):
        return [row[0] for row in self.rows(sql, *parameters)]

    def value(self, sql, *parameters):
        [[value]] = self.rows(sql, *parameters)
        return value

    def error(self, sql, *parameters):
        with pytest.raises(pytds.Error) as caught:
            self.rows(sql, *parameters)
        return caught.value.number

    def wait_for(self, sql):
        """Polls until the query gives something other than NULL or 0."""
        deadline = time.monotonic() + 30
        while not (value := self.value(sql)):
            assert time.monotonic() < deadline, sql
            time.sleep(0.01)
        return value

    def capture(self, columns, role=None):
        """Creates table t with capture instance dbo_t. From here, only `scan` captures."""
        self.rows(f"CREATE TABLE t ({columns})")
        self.rows("EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_stop_job")
        self.rows("EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = %s", role)
        self.scan()

    def scan(self):
        self.rows("EXEC sys.sp_cdc_scan")


@pytest.fixture
def connect():
    """Opens connections to a database of the test's own."""
    name = f"sim_{uuid.uuid4().hex}"
    master, clients = Client("master"), []
    master.rows(f"CREATE DATABASE {name}")

    def open_client(database=name, **options):
        clients.append(Client(database, **options))
        return clients[-1]

    yield open_client
    for client in clients:
        client.connection.close()
    master.rows(f"ALTER DATABASE {name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE")
    master.rows(f"DROP DATABASE {name}")
    master.connection.close()


@pytest.fixture
def db(connect):
    return connect()


@pytest.fixture
def reader(db, connect):
    """A connection as the user `reader`, who has no permissions yet."""
    login, password = f"{db.database}_reader", "Test-only-1"
    db.rows(f"CREATE LOGIN {login} WITH PASSWORD = '{password}'")
    db.rows(f"CREATE USER reader FOR LOGIN {login}")
    client = connect(user=login, password=password)
    yield client
    client.connection.close()
    db.rows(f"DROP LOGIN {login}")
