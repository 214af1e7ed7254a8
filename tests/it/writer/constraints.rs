//! Targets with unique indexes, foreign keys and triggers.

use crate::{
    harness::{Fixture, Query, assert_holds},
    modes::support::{self, CAPTURED, REFRESHED, TRACKED, each},
};

const UNIQUE: &str = "id int PRIMARY KEY, v varchar(9) UNIQUE";

/// The same table at both ends, with two rows in the source.
fn mirrored(tables: &[&str], columns: &str) -> Fixture {
    let f = Fixture::new().into_sql_server();
    support::create(&f, tables, columns);
    each(&f, tables, support::TWO_ITEMS);
    tables.iter().for_each(|table| f.target.execute(&format!("CREATE TABLE {table} ({columns})")));
    f
}

/// Runs what `check` asks for, once `run` has refused the table with the same words.
pub fn follow_remedy(f: &Fixture, words: &[&str]) {
    let report = f.fails("check", 1).stdout;
    assert_holds(&report, words);
    f.run("source --once");
    f.fails("sink --once", 1).says(words);
    report
        .split("Have a DBA run:\n")
        .skip(1)
        .flat_map(|rest| rest.lines().next())
        .for_each(|sql| f.target.execute(sql));
}

#[test]
fn a_unique_value_moves_between_rows_in_every_way_that_the_source_allows() {
    let tables = [CAPTURED, "dbo.captured_removing", TRACKED, REFRESHED];
    let f = mirrored(&tables, UNIQUE);
    f.file.table(tables[1], "deletes = 'remove'");
    f.file.set("sink.sqlserver.batch_size = 1");
    for change in [
        "INSERT $t VALUES (8, NULL), (9, 'z')",
        "DELETE $t WHERE id IN (1, 8); INSERT $t VALUES (3, 'A'), (7, NULL); DELETE $t WHERE id = 9",
        "UPDATE $t SET v = CASE id WHEN 2 THEN 'a' ELSE 'b' END WHERE id IN (2, 3); INSERT $t VALUES (4, 'z')",
        "INSERT $t VALUES (5, 'q'), (10, 'kept'); DELETE $t WHERE id IN (5, 10); INSERT $t VALUES (6, 'q')",
    ] {
        each(&f, &tables, change);
        f.run("run --once");
        tables.iter().for_each(|table| f.assert_same(table));
    }
    let flagged = || f.target.rows("SELECT id, v FROM captured WHERE _TR_DELETED = 1");
    assert_eq!(flagged(), ["10|kept"]);
    assert_holds(&f.run("replay dbo.captured --from beginning").stdout, &[" 0 rows repaired"]);
    assert_eq!(flagged(), ["10|kept"]);
}

#[test]
fn a_key_is_respelled_under_a_primary_key_that_ignores_case() {
    let f = Fixture::new().into_sql_server();
    let columns = "k varchar(9) PRIMARY KEY, n int";
    f.source.create("dbo.item", columns);
    f.target.execute(&format!("CREATE TABLE item ({columns})"));
    for change in
        ["INSERT item VALUES ('ab', 1)", "UPDATE item SET k = 'AB'", "DELETE item; INSERT item VALUES ('ab ', 2)"]
    {
        f.source.execute(change);
        f.run("run --once");
        f.assert_same("dbo.item");
    }
}

#[test]
fn filtered_and_computed_indexes_and_tables_with_no_key_give_way_only_where_they_must() {
    let f = Fixture::new().into_sql_server();
    let (item, heap) = ("id int PRIMARY KEY, v varchar(9), n int", "v varchar(9) UNIQUE, n int");
    f.source.create("dbo.item", item);
    f.source.create("dbo.heap", heap);
    f.target.execute(&format!(
        "CREATE TABLE item ({item}, twice AS n * 2 PERSISTED); CREATE TABLE heap ({heap}); \
         CREATE UNIQUE INDEX some_v ON item (v) WHERE v <> 'free'; CREATE UNIQUE INDEX all_n ON item (twice)"
    ));
    f.source.execute("INSERT item VALUES (1, 'a', 1), (2, 'free', 2), (3, 'c', 3); INSERT heap VALUES ('a', 1)");
    f.run("run --once");
    f.source.execute("DELETE item; INSERT item VALUES (4, 'a', 4), (5, 'free', 5), (6, 'f', 3); UPDATE heap SET n = 2");
    f.run("run --once");
    f.assert_same("dbo.item");
    f.assert_same("dbo.heap");
    assert_eq!(f.target.rows("SELECT id FROM item WHERE _TR_DELETED = 1"), ["2"]);
}

#[test]
fn a_refused_batch_waits_for_the_events_that_settle_it() {
    let f = Fixture::with_items(&["dbo.item"]).into_sql_server();
    f.target.execute(&format!("CREATE TABLE item ({UNIQUE}, mine int)"));
    f.run("run --once");
    let mut service = f.start("run");
    f.target.execute("UPDATE item SET mine = id");
    f.source.execute("UPDATE item SET v = 'b' WHERE id = 1; INSERT item VALUES (3, 'c')");
    service.wait_for_log("waits for later events");
    assert_eq!(f.target.rows("SELECT v FROM item ORDER BY id"), ["a", "b"]);
    f.source.execute("UPDATE item SET v = 'a' WHERE id = 2");
    f.wait_until_same("dbo.item");
    service.stop();
    assert_eq!(f.target.rows("SELECT mine FROM item ORDER BY id"), ["1", "2", "NULL"]);
}

#[test]
fn no_live_row_gives_way_but_to_a_reload() {
    let f = Fixture::with_items(&["dbo.item"]).into_sql_server();
    f.target.execute(&format!("CREATE TABLE item ({UNIQUE})"));
    f.run("run --once");
    f.target.execute("INSERT item (id, v) VALUES (9, 'c')");
    f.source.insert("dbo.item", ["3, 'c'"]);
    f.fails("run --once", 1).says(&["2627", "drop that constraint", "tailrace snapshot dbo.item"]);
    assert_eq!(f.target.rows("SELECT id FROM item ORDER BY id"), ["1", "2", "9"]);
    f.run("snapshot dbo.item");
    f.run("run --once");
    f.assert_same("dbo.item");

    // The source has no such constraint, and here no reload can help.
    f.source.insert("dbo.item", ["4, 'c'"]);
    f.run("snapshot dbo.item");
    f.fails("run --once", 1).says(&["2627"]);
}

#[test]
fn a_cascade_that_would_take_rows_is_refused_until_it_is_turned_off() {
    let f = mirrored(&[REFRESHED, CAPTURED], support::ITEM);
    f.file.table(REFRESHED, "write = 'replace'");
    f.file.table("dbo.*", "adopt = true");
    f.target.execute(
        "INSERT refreshed VALUES (1, 'a'); INSERT captured VALUES (1, 'a'); CREATE TABLE note \
         (one int CONSTRAINT to_refreshed REFERENCES refreshed ON DELETE CASCADE, \
         other int CONSTRAINT to_captured REFERENCES captured ON DELETE CASCADE); INSERT note VALUES (1, 1)",
    );
    follow_remedy(&f, &["to_refreshed would delete or change rows of dbo.note"]);
    f.source.execute("DELETE captured WHERE id = 1");
    f.run("run --once");
    f.assert_same(REFRESHED);
    f.assert_same(CAPTURED);
    assert_eq!(f.target.rows("SELECT * FROM note"), ["1|1"]);

    // Flagging a row is harmless, and removing it is not.
    f.file.table(CAPTURED, "deletes = 'remove'");
    f.fails("sink --once", 1).says(&["to_captured"]);
    f.target.execute("DELETE captured");
    assert_eq!(f.target.rows("SELECT * FROM note"), [""; 0]);
}

#[test]
fn a_cascade_that_the_login_cannot_see_is_refused_too() {
    let f = mirrored(&[CAPTURED], support::ITEM);
    let login = format!("{}_copy", f.name);
    f.target.execute(&format!(
        "CREATE LOGIN {login} WITH PASSWORD = N'{}'; CREATE USER {login} FOR LOGIN {login}; \
         GRANT SELECT, INSERT, UPDATE, DELETE, ALTER ON captured TO {login}; \
         CREATE TABLE note (id int REFERENCES captured ON DELETE CASCADE)",
        f.stack.mssql_password
    ));
    f.file.set(&format!("sink.sqlserver.user = '{login}'"));
    f.file.table(CAPTURED, "deletes = 'remove'");
    assert_holds(&f.fails("check", 1).stdout, &["cannot see has a foreign key", "VIEW DEFINITION"]);
}

#[test]
fn a_row_that_the_source_allows_and_a_foreign_key_refuses_stops_until_the_key_is_turned_off() {
    let f = Fixture::with_items(&["dbo.child", "dbo.parent"]).into_sql_server();
    f.target.execute(
        "CREATE TABLE parent (id int PRIMARY KEY, v varchar(9)); \
         CREATE TABLE child (id int PRIMARY KEY CONSTRAINT to_parent REFERENCES parent, v varchar(9))",
    );
    f.run("run --once");
    f.source.insert("dbo.child", ["3, 'c'"]);
    f.fails("run --once", 1).says(&["error 547", "NOCHECK CONSTRAINT"]);
    f.target.execute("ALTER TABLE child NOCHECK CONSTRAINT to_parent");
    f.run("run --once");
    f.assert_same("dbo.child");
}

#[test]
fn a_trigger_fires_for_changes_and_not_for_adoption_and_one_that_could_bend_rows_is_refused() {
    let f = mirrored(&[CAPTURED], support::ITEM);
    f.file.table(CAPTURED, "adopt = true");
    for statement in [
        "INSERT captured VALUES (1, 'old'), (7, 'gone'); CREATE TABLE audit (v varchar(9), flagged int)",
        "CREATE TRIGGER noting ON captured AFTER UPDATE AS INSERT audit (v) SELECT v FROM inserted",
        "CREATE TRIGGER bending ON captured AFTER INSERT AS UPDATE captured SET v = UPPER(v)",
        "CREATE TRIGGER swallowing ON captured INSTEAD OF DELETE AS SELECT 1",
    ] {
        f.target.execute(statement);
    }
    follow_remedy(&f, &["trigger bending on its target writes and names captured", "trigger swallowing"]);
    f.run("run --once");
    f.assert_same(CAPTURED);
    assert_eq!(f.target.rows("SELECT v FROM audit ORDER BY v"), ["a", "gone"]);
}

#[test]
fn a_masked_column_is_refused_until_the_login_may_unmask_it() {
    let f = mirrored(&[CAPTURED], "id int PRIMARY KEY, v varchar(9) MASKED WITH (FUNCTION = 'default()')");
    f.run("run --once");
    let (login, password) = (format!("{}_copy", f.name), &f.stack.mssql_password);
    f.target
        .execute(&format!("CREATE LOGIN {login} WITH PASSWORD = N'{password}'; CREATE USER {login} FOR LOGIN {login}"));
    for role in ["db_datareader", "db_datawriter", "db_ddladmin"] {
        f.target.execute(&format!("ALTER ROLE {role} ADD MEMBER {login}"));
    }
    f.file.set(&format!("sink.sqlserver.user = '{login}'"));
    f.source.execute("DELETE captured WHERE id = 1");
    follow_remedy(&f, &["column v is masked for this login"]);
    f.run("run --once");
    f.assert_same(CAPTURED);
}

#[test]
fn an_index_that_would_drop_or_refuse_a_modes_rows_is_refused() {
    let f = Fixture::with_items(&["dbo.appended", "dbo.history"]).into_sql_server();
    f.file.table("dbo.appended", "write = 'append'");
    f.file.table("dbo.history", "write = 'history'");
    f.target.execute(
        "CREATE TABLE history (id int PRIMARY KEY, v varchar(9)); CREATE TABLE appended (id int, v varchar(9)); \
         CREATE UNIQUE INDEX quiet ON appended (id) WITH (IGNORE_DUP_KEY = ON)",
    );
    follow_remedy(&f, &["quiet has IGNORE_DUP_KEY", "several rows to a key"]);
}
