"""A session in master that works in other databases, and databases that close."""

from concurrent.futures import ThreadPoolExecutor

import pytds
import pytest


@pytest.fixture
def admin(db, connect):
    return connect(database="master")


@pytest.fixture
def login(db, admin):
    """Its user in `db` may read table t."""
    name = f"{db.database}_login"
    db.rows(f"CREATE LOGIN {name} WITH PASSWORD = 'Test-only-1'")
    db.rows(f"CREATE USER visitor FOR LOGIN {name}")
    db.rows("CREATE TABLE t (id int PRIMARY KEY); INSERT t VALUES (1), (2)")
    db.rows("GRANT SELECT ON t TO visitor")
    yield name
    admin.rows(f"DROP LOGIN {name}")


@pytest.fixture
def log_in(connect, login):
    return lambda database="master": connect(database=database, user=login, password="Test-only-1")


def within(database):
    return f"EXEC [{database}].sys.sp_executesql %s, N''"


def listed(client, database):
    columns = "state_desc, user_access_desc, HAS_DBACCESS(name), source_database_id"
    return client.rows(f"SELECT {columns} FROM sys.databases WHERE name = %s", database)


def assert_closed(log_in, shared, database, number):
    assert shared.error(within(database), "SELECT 1") == number
    assert shared.error(f"USE {database}") == number
    assert shared.rows("SELECT DB_NAME(), HAS_DBACCESS(%s)", database) == [("master", 0)]
    with pytest.raises(pytds.Error, match="Cannot open database"):
        log_in(database)


def test_a_three_part_call_runs_there_and_comes_back(db, log_in):
    shared, name = log_in(), db.database
    inner = "SET LOCK_TIMEOUT 5; SELECT DB_NAME(), USER_NAME(), id, @b FROM t WHERE id > @a"
    call = f"EXEC [{name}].sys.sp_executesql %s, N'@a bigint, @b nvarchar(9)', %s, %s"
    assert shared.rows(call, inner, 1, "x") == [(name, "visitor", 2, "x")]
    assert shared.error(within(name), "DELETE t") == 229
    assert shared.error(within(name), "SELECT * FROM missing") == 208
    assert shared.error(within(f"{name}_missing"), "SELECT 1") == 911
    assert shared.rows("SELECT DB_NAME(), USER_NAME(), @@LOCK_TIMEOUT") == [("master", "guest", -1)]
    assert shared.value("SELECT HAS_DBACCESS(%s)", f"{name}_missing") is None


def test_a_call_meets_that_databases_faults_and_can_be_cancelled(db, log_in):
    shared, call = log_in(), within(db.database)
    db.rows("EXEC sim.configure 'read_errors', 't:1219'; EXEC sim.configure 'reads', 'reset'")
    assert shared.error(call, "SELECT id FROM t") == 1219
    assert shared.column(call, "SELECT id FROM t") == [1, 2]
    assert db.column("EXEC sim.reads") == [2]
    shared.cursor.execute(call, ("SELECT value FROM GENERATE_SERIES(1, 2000000000)",))
    assert shared.cursor.fetchone()[0] == 1
    shared.cursor.cancel()
    assert shared.value("SELECT DB_NAME()") == "master"


@pytest.mark.parametrize(
    "closing", ["DROP USER visitor", "DENY CONNECT TO visitor", "REVOKE CONNECT FROM visitor"]
)
def test_a_database_closes_to_a_login(db, log_in, closing):
    shared = log_in()
    assert listed(shared, db.database) == [("ONLINE", "MULTI_USER", 1, None)]
    db.rows(closing)
    assert_closed(log_in, shared, db.database, 916)


def test_a_single_user_keeps_callers_out(db, log_in):
    shared = log_in()
    db.rows("ALTER DATABASE CURRENT SET SINGLE_USER WITH ROLLBACK IMMEDIATE")
    assert listed(shared, db.database) == [("ONLINE", "SINGLE_USER", 0, None)]
    assert_closed(log_in, shared, db.database, 924)
    db.rows("ALTER DATABASE CURRENT SET MULTI_USER")


def test_going_offline_ends_only_the_sessions_inside(db, admin, log_in):
    shared, busy, name = log_in(), log_in(), db.database
    shared.rows(within(name), "SELECT 1")
    session = busy.value("SELECT @@SPID")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(busy.rows, within(name), "WAITFOR DELAY '00:00:30'")
        admin.wait_for(
            "SELECT COUNT(*) FROM sys.dm_exec_sessions "
            f"WHERE session_id = {session} AND database_id = DB_ID('{name}')"
        )
        db.rows("ALTER DATABASE CURRENT SET OFFLINE WITH ROLLBACK IMMEDIATE")
        assert call.exception()
    assert db.value("SELECT DB_NAME()") == "master"
    assert listed(shared, name) == [("OFFLINE", "MULTI_USER", 0, None)]
    assert_closed(log_in, shared, name, 942)
    admin.rows(f"ALTER DATABASE {name} SET ONLINE")
    assert shared.value(within(name), "SELECT COUNT(*) FROM t") == 2


def test_going_offline_waits_for_the_sessions_inside(db, admin, log_in):
    shared, name = log_in(), db.database
    db.rows("EXEC sim.configure 'offline_row', 'hidden'")
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(admin.rows, f"ALTER DATABASE {name} SET OFFLINE")
        shared.wait_for(f"SELECT 1 - HAS_DBACCESS('{name}')")
        assert shared.error(within(name), "SELECT 1") == 952
        db.rows("USE master")
        closing.result()
    assert listed(shared, name) == []
    admin.rows(f"ALTER DATABASE {name} SET ONLINE")


def test_a_restore_in_two_steps(db, admin, log_in):
    shared, name = log_in(), db.database
    db.rows(f"BACKUP DATABASE {name} TO DISK = '{name}'; DELETE t")
    restore = f"RESTORE DATABASE {name} FROM DISK = '{name}' WITH REPLACE, NORECOVERY"
    assert admin.error(f"{restore}, KEEP_CDC") == 3031
    db.rows("USE master")
    shared.rows("BEGIN TRAN")
    shared.rows(within(name), "SELECT id FROM t")
    assert admin.error(restore) == 3101
    shared.rows("COMMIT")
    admin.rows(restore)
    assert listed(shared, name) == [("RESTORING", "MULTI_USER", 0, None)]
    assert_closed(log_in, shared, name, 927)
    assert admin.error(f"ALTER DATABASE {name} SET ONLINE") == 5052
    admin.rows(f"RESTORE DATABASE {name} WITH RECOVERY")
    assert admin.error(f"RESTORE DATABASE {name} WITH RECOVERY") == 3153
    assert shared.value(within(name), "SELECT COUNT(*) FROM t") == 2


def test_a_dropped_databases_id_is_reused(db, admin):
    name = f"{db.database}_again"
    identify = f"SELECT database_id, create_date FROM sys.databases WHERE name = '{name}'"
    [(first_id, first_date)] = admin.rows(f"CREATE DATABASE {name}; {identify}")
    admin.rows(f"DROP DATABASE {name}; WAITFOR DELAY '00:00:00.020'")
    assert admin.error(within(name), "SELECT 1") == 911
    [(second_id, second_date)] = admin.rows(f"CREATE DATABASE {name}; {identify}")
    admin.rows(f"DROP DATABASE {name}")
    assert 4 < second_id <= first_id
    assert second_date > first_date


def test_azure_keeps_a_session_in_its_database(db, log_in):
    name = db.database
    db.rows("EXEC sim.configure 'edition', 'azure'")
    shared, inside = log_in(), log_in(name)
    assert shared.value("SELECT CAST(SERVERPROPERTY('EngineEdition') AS int)") == 5
    assert shared.error(within(name), "SELECT 1") == 40515
    assert shared.error(f"USE {name}") == 40508
    assert listed(shared, name) == [("ONLINE", "MULTI_USER", 0, None)]
    assert shared.value("SELECT DB_ID(%s)", name) is None
    assert inside.column("SELECT name FROM sys.databases ORDER BY name") == ["master", name]
    assert inside.rows("SELECT name FROM sys.databases WHERE database_id = DB_ID()") == []
    assert inside.value(within(name), "SELECT HAS_DBACCESS(DB_NAME())") == 1


def test_usage_counts_a_logins_connections_and_requests(db, admin, login, log_in):
    first, second = log_in(), log_in()
    second.connection.close()
    sessions = f"SELECT COUNT(*) FROM sys.dm_exec_sessions WHERE login_name = '{login}'"
    admin.wait_for(f"SELECT 2 - ({sessions})")
    assert admin.rows("EXEC sim.usage %s, @reset = 1", login)[0][:3] == (1, 2, 2)
    first.rows(within(db.database), "SELECT 1; SELECT 2")
    first.rows("SELECT 3")
    assert admin.rows("EXEC sim.usage %s", login) == [(1, 1, 0, 2)]
