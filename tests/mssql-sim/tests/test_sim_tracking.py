"""Change Tracking."""

from concurrent.futures import ThreadPoolExecutor

import pytest

CHANGES = "SELECT id, SYS_CHANGE_OPERATION FROM CHANGETABLE(CHANGES t, 0) AS c ORDER BY id"
VERSIONS = """
    SELECT begin_version, min_valid_version, CHANGE_TRACKING_MIN_VALID_VERSION(object_id),
        CHANGE_TRACKING_CURRENT_VERSION()
    FROM sys.change_tracking_tables"""
EXPIRE = "EXEC sys.sp_flush_CT_internal_table_on_demand 't'"


def track(db, key="int", rows="(1, 0), (2, 0)"):
    db.rows(f"CREATE TABLE t (id {key} PRIMARY KEY, n int); INSERT t VALUES {rows}")
    db.rows("ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON; ALTER TABLE t ENABLE CHANGE_TRACKING")


def test_changes_are_netted_by_key(db):
    track(db)
    db.rows("UPDATE t SET id = id + 1")
    assert db.rows(CHANGES) == [(1, "D"), (2, "U"), (3, "I")]
    assert db.rows(VERSIONS) == [(0, 0, 0, 1)]


def test_a_respelled_key_is_one_row_in_its_old_spelling(db):
    track(db, "varchar(9)", "('ab', 0)")
    db.rows("UPDATE t SET id = 'AB '")
    assert db.rows(CHANGES) == [("ab", "U")]


@pytest.mark.parametrize(("loss", "begin"), [(EXPIRE, 0), ("TRUNCATE TABLE t", 1)])
def test_lost_changes_raise_no_error(db, loss, begin):
    track(db)
    db.rows(f"UPDATE t SET n = 1; {loss}")
    assert db.rows(CHANGES) == []
    assert db.rows(VERSIONS) == [(begin, 1, 1, 1)]


@pytest.mark.parametrize(("level", "seen"), [("READ COMMITTED", 0), ("SNAPSHOT", 2)])
def test_cleanup_can_come_between_the_check_and_the_read(db, connect, level, seen):
    track(db)
    db.rows("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON; UPDATE t SET n = 1")
    db.rows("EXEC sim.configure 'hold_changetable', 't'")
    batch = f"SET TRANSACTION ISOLATION LEVEL {level}; BEGIN TRAN; {VERSIONS}; {CHANGES}; COMMIT"
    with ThreadPoolExecutor() as pool:
        read = pool.submit(connect().rows, batch)
        db.rows(f"EXEC sim.await_held_read; {EXPIRE}; EXEC sim.configure 'hold_changetable', ''")
    assert len(read.result()) == seen


def test_a_join_to_the_table_seeks(db):
    track(db, rows="(1, 1), (2, 0), (3, 1), (4, 1)")
    db.rows("DELETE t WHERE id = 4; UPDATE t SET n = 5 WHERE id <> 2")
    # Reading row 2 would divide by zero.
    query = """
        SELECT c.v, c.id, t.n
        FROM (SELECT SYS_CHANGE_VERSION AS v, id FROM CHANGETABLE(CHANGES t, %s) AS x) AS c
        LEFT JOIN t ON 1 / t.n < 9 AND t.id = c.id ORDER BY c.v, c.id"""
    assert db.rows(query, 0) == [(1, 4, None), (2, 1, 5), (2, 3, 5)]


def test_reading_takes_a_permission_of_its_own(db, reader):
    track(db)
    assert reader.value("SELECT CHANGE_TRACKING_MIN_VALID_VERSION(OBJECT_ID('t'))") is None
    db.rows("GRANT SELECT ON t TO reader")
    assert reader.error(CHANGES) == 229
    db.rows("GRANT VIEW CHANGE TRACKING ON SCHEMA::dbo TO reader")
    assert reader.rows(CHANGES) == []


def test_a_restore_reuses_versions_on_a_new_fork(db, connect):
    track(db)
    master, name = connect(database="master"), db.database
    master.rows(f"BACKUP DATABASE {name} TO DISK = '{name}'")
    change = """
        UPDATE t SET n = 1;
        SELECT CHANGE_TRACKING_CURRENT_VERSION(), recovery_fork_guid
        FROM sys.database_recovery_status WHERE database_id = DB_ID()"""
    [(version, fork)] = db.rows(change)
    master.rows(f"ALTER DATABASE {name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE")
    master.rows(f"RESTORE DATABASE {name} FROM DISK = '{name}' WITH REPLACE")
    [(version_again, new_fork)] = connect().rows(change)
    assert version_again == version
    assert new_fork != fork


@pytest.mark.parametrize(("setting", "intent"), [("read_intent", True), ("always", False)])
def test_a_secondary_refuses_changes_and_their_tracking(db, connect, setting, intent):
    track(db)
    db.rows(f"EXEC sim.configure 'secondary', '{setting}'")
    secondary = connect(readonly=intent)
    state = "SELECT CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS varchar(20))"
    assert secondary.value(state) == "READ_ONLY"
    assert db.value(state) == ("READ_WRITE" if intent else "READ_ONLY")
    assert secondary.error(CHANGES) == 22117
    assert secondary.error("DELETE t") == 3906
    assert secondary.value("SELECT COUNT(*) FROM t") == 2
