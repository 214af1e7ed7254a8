//! A target and its state, of which one is lost or put back without the other.

use super::support::*;
use crate::{
    harness::{Fixture, Query, assert_holds, wait_until},
    modes::support::{FULL_REFRESH, each},
};

const KEYLESS: &str = "dbo.keyless";
const REPLACED: &str = "dbo.replaced";
const STREAMED: [&str; 5] = [FLAGGED, REMOVED, APPENDED, HISTORY, KEYLESS];
const STATES: &str = "TAILRACE.STATE";
const IS_OLDER: &str = "is not as the last load left it";
const IS_AHEAD: &str = "would double them";

/// Runs the test on both targets, with the tables loaded.
fn on_each_target(tables: &[&str], options: &str, test: impl Fn(&Fixture)) {
    for into_sql_server in [false, true] {
        let f = written(&Vec::from_iter(tables.iter().copied().filter(|table| EVERY_WRITE.contains(table))));
        let f = if into_sql_server { f.into_sql_server() } else { f };
        for table in tables.iter().filter(|table| !EVERY_WRITE.contains(table)) {
            f.source.create(table, "id int, v varchar(9)");
            f.source.insert(table, ["1, 'a'", "2, 'b'", "2, 'b'"]);
            f.file.table(table, if *table == REPLACED { FULL_REFRESH } else { "" });
        }
        f.file.table("*", options);
        f.source.captured();
        f.run("run --once");
        test(&f);
    }
}

fn back_up(f: &Fixture, table: &str) {
    if f.target.sql_server.is_none() {
        return f.target.execute(&format!("CREATE OR REPLACE TABLE {table}_old CLONE {table}"));
    }
    let columns = f.target.rows(&format!(
        "SELECT c.name + ' ' + CASE WHEN y.name LIKE '%char' OR y.name = 'binary' THEN 'var' + REPLACE(REPLACE(y.name, 'nvar', ''), 'var', '') + '(max)' \
         ELSE y.name END FROM sys.columns AS c JOIN sys.types AS y ON y.user_type_id = c.user_type_id \
         WHERE c.object_id = OBJECT_ID('{table}') ORDER BY c.column_id"
    ));
    f.target.execute(&format!("DROP TABLE IF EXISTS {table}_old; CREATE TABLE {table}_old ({})", columns.join(", ")));
    f.target.execute(&format!("INSERT INTO {table}_old SELECT * FROM {table}"));
}

/// The table itself stays, so only its rows can tell.
fn restore(f: &Fixture, table: &str) {
    f.target.execute(&format!("DELETE FROM {table}"));
    f.target.execute(&format!("INSERT INTO {table} SELECT * FROM {table}_old"));
}

fn change(f: &Fixture, tables: &[&str], sql: &str) {
    each(f, tables, sql);
    f.run("run --once");
}

#[track_caller]
fn assert_stopped(log: &str, tables: &[&str], cause: &str) {
    for table in tables {
        let line = log.lines().find(|line| line.contains(&format!("{table} stopped"))).unwrap_or(log);
        assert_holds(line, &[&format!("{table} stopped"), cause]);
        assert_holds(log, &[&format!("  tailrace snapshot {table}\n")]);
    }
}

fn reload(f: &Fixture, tables: &[&str]) {
    tables.iter().for_each(|table| _ = f.run(&format!("snapshot {table}")));
    f.run("run --once");
    f.run("verify");
}

#[test]
fn an_older_table_stops_until_it_is_reloaded_whatever_it_lacks() {
    on_each_target(&STREAMED, "", |f| {
        for sql in ["UPDATE $t SET v = 'c' WHERE id = 1", "DELETE TOP (1) $t WHERE id = 2"] {
            STREAMED.iter().for_each(|table| back_up(f, table));
            change(f, &STREAMED, sql);
            STREAMED.iter().for_each(|table| restore(f, table));
            (0..2).for_each(|_| assert_stopped(&f.fails("sink --once", 1).stderr, &STREAMED, IS_OLDER));
            reload(f, &STREAMED);
        }
    });
}

#[test]
fn a_replay_brings_an_older_or_emptied_table_up_to_date() {
    on_each_target(&EVERY_WRITE, "", |f| {
        EVERY_WRITE.iter().for_each(|table| back_up(f, table));
        change(f, &EVERY_WRITE, "UPDATE $t SET v = 'c' WHERE id = 1; DELETE $t WHERE id = 2");
        let loaded = [APPENDED, HISTORY].map(|table| f.target.value(&format!("SELECT COUNT(*) FROM {table}")));
        [FLAGGED, HISTORY].iter().for_each(|table| f.target.execute(&format!("TRUNCATE TABLE {table}")));
        [REMOVED, APPENDED].iter().for_each(|table| restore(f, table));
        let log = f.fails("run --once", 1).stderr;
        for table in EVERY_WRITE {
            let replay = format!("replay {table} --from beginning");
            assert_holds(&log, &[&replay]);
            f.run(&replay);
        }
        f.run("run --once");
        f.run("verify");
        assert_eq!([APPENDED, HISTORY].map(|table| f.target.value(&format!("SELECT COUNT(*) FROM {table}"))), loaded);
    });
}

#[test]
fn a_running_sink_loads_nothing_into_an_older_table_even_if_that_would_hide_it() {
    on_each_target(&STREAMED, "", |f| {
        // A service whose every table has stopped would end.
        f.source.create_items("dbo.other");
        let service = f.start("run");
        f.wait_until_same("dbo.other");
        let has = |table: &&str, value: &str| {
            !f.target.rows(&format!("SELECT 1 FROM {table} WHERE v = '{value}'")).is_empty()
        };
        STREAMED.iter().for_each(|table| back_up(f, table));
        for (id, value) in [(2, "lost"), (1, "hot")] {
            each(f, &STREAMED, &format!("UPDATE $t SET v = '{value}' WHERE id = {id}"));
            wait_until("the change is loaded", || STREAMED.iter().all(|table| has(table, value)));
        }
        STREAMED.iter().for_each(|table| restore(f, table));
        each(f, &STREAMED, "UPDATE $t SET v = 'hotter' WHERE id = 1");
        wait_until("all have stopped", || {
            STREAMED.iter().all(|table| service.stderr().contains(&format!("{table} stopped")))
        });
        assert_stopped(&service.stderr(), &STREAMED, IS_OLDER);
        assert!(!STREAMED.iter().any(|table| has(table, "hotter")));
        assert_holds(&f.run("verify --repair").stdout, &["the repair is a reload"]);
        f.run("verify");
        service.stop();
    });
}

#[test]
fn an_older_refresh_is_noticed_and_the_next_one_mends_it() {
    on_each_target(&[REPLACED], "", |f| {
        for sql in ["UPDATE $t SET v = 'c'", "DELETE $t"] {
            back_up(f, REPLACED);
            change(f, &[REPLACED], sql);
            restore(f, REPLACED);
            assert_stopped(&f.fails("sink --once", 1).stderr, &[REPLACED], IS_OLDER);
            f.run("run --once");
            f.assert_same(REPLACED);
        }
    });
}

#[test]
fn an_older_state_loads_no_event_twice() {
    on_each_target(&STREAMED, "", |f| {
        back_up(f, STATES);
        change(f, &STREAMED, "INSERT $t VALUES (3, 'c')");
        restore(f, STATES);
        let repeated = [APPENDED, HISTORY, KEYLESS];
        (0..2).for_each(|_| assert_stopped(&f.fails("run --once", 1).stderr, &repeated, IS_AHEAD));
        f.fails("replay dbo.appended --from beginning", 1).says(&[IS_AHEAD]);
        assert_eq!(f.target.value("SELECT COUNT(*) FROM dbo.appended"), "3");
        reload(f, &repeated);
    });
}

#[test]
fn a_lost_state_loads_no_event_twice_and_neither_does_an_earlier_reload() {
    on_each_target(&STREAMED, "start = 'now'", |f| {
        reload(f, &STREAMED);
        change(f, &STREAMED, "INSERT $t VALUES (3, 'c')");
        f.target.execute(&format!("DROP TABLE {STATES}"));
        (0..2).for_each(|_| assert_stopped(&f.fails("run --once", 1).stderr, &[APPENDED, HISTORY], IS_AHEAD));
        assert_eq!(f.target.value("SELECT COUNT(*) FROM dbo.appended"), "3");
        reload(f, &[APPENDED, HISTORY]);
        assert_eq!(f.target.value("SELECT COUNT(*) FROM dbo.appended"), "6");
    });
}

#[test]
fn a_running_sink_whose_states_are_dropped_loads_no_event_twice() {
    on_each_target(&[APPENDED, FLAGGED], "start = 'now'", |f| {
        let mut service = f.start("run");
        let appended = || f.target.value("SELECT COUNT(*) FROM dbo.appended");
        each(f, &[APPENDED, FLAGGED], "INSERT $t VALUES (3, 'c')");
        wait_until("the change is loaded", || appended() == "1");
        f.target.execute(if f.target.sql_server.is_some() {
            "DROP TABLE TAILRACE.STATE"
        } else {
            "DROP SCHEMA TAILRACE"
        });
        each(f, &[APPENDED, FLAGGED], "INSERT $t VALUES (4, 'd')");
        service.wait_for_log(IS_AHEAD);
        assert_eq!(appended(), "1");
        f.run("snapshot dbo.appended");
        wait_until("both go on", || appended() == "5" && f.target.value("SELECT COUNT(*) FROM dbo.flagged") == "2");
        service.stop();
    });
}

#[test]
fn a_table_and_its_state_that_go_back_together_catch_up() {
    on_each_target(&STREAMED, "", |f| {
        let all = || STREAMED.into_iter().chain([STATES]);
        all().for_each(|table| back_up(f, table));
        change(f, &STREAMED, "INSERT $t VALUES (3, 'c'); DELETE $t WHERE id = 1");
        all().for_each(|table| restore(f, table));
        f.run("sink --once");
        f.run("verify");
        assert_eq!(f.target.value("SELECT COUNT(*) FROM dbo.appended"), "4");
    });
}

#[test]
fn statements_that_remove_rows_raise_no_alarm_and_hide_no_older_table() {
    let purged = [FLAGGED, HISTORY, KEYLESS];
    let purge = "post_sql = \"DELETE FROM {target} WHERE _TR_DELETED = 'true'\"";
    on_each_target(&STREAMED, purge, |f| {
        f.file.table(APPENDED, "post_sql = ['DROP TABLE IF EXISTS dbo.none', 'DELETE FROM {target}']");
        f.file.table(REMOVED, "pre_sql = 'DELETE FROM {target}'\npost_sql = \"DELETE FROM {target} WHERE v = 'c'\"");
        for sql in ["INSERT $t VALUES (3, 'c')", "DELETE $t WHERE id = 3"] {
            change(f, &STREAMED, sql);
        }
        purged.iter().for_each(|table| back_up(f, table));
        change(f, &STREAMED, "DELETE TOP (1) $t WHERE id = 2");
        f.run("sink --once");
        purged.iter().for_each(|table| restore(f, table));
        assert_stopped(&f.fails("sink --once", 1).stderr, &purged, IS_OLDER);
    });
}

#[test]
fn a_replay_does_not_pass_an_older_table_for_mended_when_events_have_expired() {
    let f = written(&[FLAGGED]);
    f.run("run --once");
    back_up(&f, FLAGGED);
    change(&f, &[FLAGGED], "UPDATE $t SET v = 'c' WHERE id = 1");
    f.kafka.expire(&f.topic(FLAGGED));
    change(&f, &[FLAGGED], "UPDATE $t SET v = 'd' WHERE id = 2");
    f.target.execute("DROP TABLE dbo.flagged");
    f.target.execute("ALTER TABLE dbo.flagged_old RENAME TO dbo.flagged");
    f.fails("replay dbo.flagged --from beginning", 1).says(&["no longer holds a whole snapshot"]);
    f.fails("sink --once", 1).says(&[IS_OLDER]);
    reload(&f, &[FLAGGED]);
}
