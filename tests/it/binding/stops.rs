//! `check` fails for whatever holds or has stopped a table, and passes once the remedy is taken.

use super::assert_check_fails;
use crate::harness::{Fixture, Query, wait_until};

#[test]
fn a_waiting_schema_change_fails_check_until_it_is_settled() {
    let f = Fixture::with_items(&["dbo.held", "dbo.item"]);
    f.file.set("source.ddl = ['DDL INCLUDE OBJNAME dbo.held EVENTACTIONS (SUSPEND)']");
    f.file.set("sink.ddl = ['DDL INCLUDE OBJNAME dbo.item EVENTACTIONS (STOP)']");
    f.run("run --once");
    f.source.execute("ALTER TABLE held DROP COLUMN v; ALTER TABLE item DROP COLUMN v");
    f.fails("source --once", 3);
    assert_check_fails(&f, "", &["dbo.held", "The source is held here"]);
    f.run("ddl apply dbo.held");
    assert_check_fails(&f, "", &["dbo.item", "tailrace ddl apply dbo.item"]);
    f.run("ddl apply dbo.item");
    f.run("check");
}

#[test]
fn a_stopped_table_fails_check_until_its_reload_is_asked_for() {
    let tables = ["dbo.bad_row", "dbo.foreign_record", "dbo.expired", "dbo.dropped"];
    let f = Fixture::with_items(&tables[1..]);
    f.source.create("dbo.bad_row", "id int PRIMARY KEY, v nvarchar(9)");
    f.file.set("kafka.partitions = 1");
    f.run("run --once");
    f.source.execute("INSERT bad_row VALUES (1, NCHAR(55296)); DELETE expired");
    f.kafka.produce(&f.topic("dbo.foreign_record"), 0, b"key", b"not ours");
    f.fails("run --once", 1);
    f.source.execute("INSERT expired VALUES (3, 'c'); UPDATE bad_row SET v = N'mended'");
    f.fails("source --once", 1);
    f.kafka.expire(&f.topic("dbo.expired"));
    f.target.execute("DROP TABLE dbo.dropped");

    for (table, cause) in
        tables.into_iter().zip(["tailrace snapshot", "error_allowance", "have expired", "been dropped"])
    {
        assert_check_fails(&f, "", &[&format!("{table}:"), cause]);
        f.run(&format!("snapshot {table}"));
    }
    for command in ["check", "source --once", "check", "sink --once", "check"] {
        f.run(command);
    }
}

#[test]
fn damage_that_no_run_has_met_yet_fails_check() {
    let f = Fixture::with_items(&["dbo.remade", "dbo.emptied", "dbo.altered", "dbo.appended"]);
    f.file.table("dbo.appended", "write = 'append'");
    f.file.set("kafka.partitions = 1");
    f.run("run --once");
    f.kafka.delete_topic(&f.topic("dbo.remade"));
    f.kafka.create_topic(&f.topic("dbo.remade"), 1, &[]);
    f.target.execute("DELETE FROM dbo.emptied");
    f.target.execute("ALTER TABLE dbo.altered DROP COLUMN v");
    f.file.table("dbo.appended", "write = 'merge'");
    for table in ["dbo.compacted", "dbo.taken"] {
        f.source.create(table, "id int");
    }
    f.kafka.create_topic(&f.topic("dbo.compacted"), 1, &[("cleanup.policy", "compact")]);
    f.kafka.create_topic(&f.topic("dbo.taken"), 1, &[]);
    f.kafka.produce(&f.topic("dbo.taken"), 0, b"key", b"{}");

    for texts in [
        ["dbo.remade:", "has lost events"],
        ["dbo.emptied:", "not as the last load left it"],
        ["dbo.altered:", "altered outside Tailrace"],
        ["dbo.appended:", "another `write` mode"],
        ["dbo.compacted", "loses events that the table needs"],
        ["dbo.taken", "another producer"],
    ] {
        assert_check_fails(&f, "", &texts);
    }
}

#[test]
fn check_passes_beside_a_busy_pipeline() {
    let f = Fixture::with_items(&["dbo.item"]);
    let _service = f.start("run");
    f.wait_until_same("dbo.item");
    let mut ids = 3..;
    for _ in 0..4 {
        let mut check = f.start("check");
        while check.is_running() {
            f.source.insert("dbo.item", ids.next().map(|id| format!("{id}, 'new'")));
        }
        check.wait().exits(0);
    }
}

#[test]
fn a_stored_gap_fails_check_also_once_its_signs_have_passed() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.file.table("dbo.item", "on_gap = 'stop'");
    f.run("run --once");
    f.source.stop_capturing("dbo.item");
    f.source.capture("dbo.item", "");
    f.fails("source --once", 1);
    f.kafka.delete_topic(&format!("{}.status", f.name));
    assert_check_fails(&f, "", &["dbo.item", "a gap", "tailrace snapshot dbo.item"]);
    f.run("snapshot dbo.item");
    f.run("check");
}

#[test]
fn a_column_that_capture_lacks_fails_check_until_the_printed_statement_is_run() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.file.remove("sink");
    f.run("source --once");
    f.source.execute("ALTER TABLE item ADD note int");
    f.source.execute("UPDATE item SET note = 1");
    f.source.captured();
    assert_check_fails(&f, "", &["dbo.item", "lacks `note`"]);
    f.fails("source --once", 3);
    let report = f.fails("check", 1).stdout;
    f.source.execute(report.split("Have a DBA run:\n").nth(1).and_then(|rest| rest.lines().next()).unwrap());
    f.run("check");
}

#[test]
fn a_name_that_withholds_nothing_or_no_longer_does_fails_check() {
    let f = Fixture::new();
    f.source.execute("CREATE TABLE users (id int PRIMARY KEY, pin int)");
    f.file.set("tables = [{name = 'dbo.*', mode = 'full_refresh', exclude_columns = ['pinn']}]");
    assert_check_fails(&f, "", &["`pinn`", "Did you mean `pin`?"]);

    f.file.set("tables = [{name = 'dbo.*', mode = 'full_refresh', exclude_columns = ['pin']}]");
    f.run("source --once");
    f.source.execute("EXEC sp_rename 'dbo.users.pin', 'code', 'COLUMN'");
    assert_check_fails(&f, "", &["dbo.users", "renamed to `code`"]);
}

#[test]
fn a_topic_that_refuses_the_largest_event_fails_check() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.kafka.create_topic(&f.topic("dbo.item"), 1, &[("max.message.bytes", "3000000")]);
    assert_check_fails(&f, "", &["dbo.item", "below max_event_mb", "max.message.bytes="]);
    f.file.set("kafka.max_event_mb = 2");
    f.run("check");
}

#[test]
fn commands_find_a_table_as_soon_as_its_snapshot_is_logged_as_done() {
    let f = Fixture::with_items(&["dbo.first"]);
    let mut source = f.start("source");
    for (table, command) in [("dbo.a", "snapshot dbo.a"), ("dbo.b", "tail dbo.b --from beginning --once")] {
        f.source.create_items(table);
        source.wait_for_log(&format!("{table}: snapshot done"));
        f.run(command);
    }
}

#[test]
fn a_running_service_makes_a_deleted_status_topic_again() {
    let f = Fixture::with_items(&["dbo.item"]);
    let _source = f.start("source");
    let is_reported = || f.start("status").wait().stdout.contains("dbo.item");
    wait_until("the table is reported", is_reported);
    f.kafka.delete_topic(&format!("{}.status", f.name));
    wait_until("the table is reported again", is_reported);
}
