//! A capture instance never sees a column added later: the degraded state, and the way out of it.

use super::support::{APPLY, ITEM, section};
use crate::harness::{Access, Fixture, Query, assert_holds, get, wait_until};

const RETIRE: &str = "the old capture instance is no longer needed. To drop it, have a DBA run:\n";

fn applying() -> Fixture {
    let f = Fixture::published(&["dbo.item"]);
    f.set_rules("sink", &[APPLY]);
    f
}

/// One transaction for each.
fn insert_each(f: &Fixture, ids: std::ops::Range<u32>) {
    f.source.execute(&ids.map(|id| format!("INSERT item (id, v) VALUES ({id}, 'x');")).collect::<String>());
}

fn created_ids(f: &Fixture) -> Vec<u32> {
    let creations = f.events("dbo.item").into_iter().filter(|event| event.op() == "c");
    creations.map(|event| event["after"]["id"].as_u64().unwrap() as u32).collect()
}

#[test]
fn an_uncaptured_column_degrades_the_table_until_a_second_instance_brings_its_values() {
    let f = applying();
    f.source.execute("ALTER TABLE item ADD note varchar(20)");
    f.source.execute("UPDATE item SET note = 'x' WHERE id = 1; INSERT item VALUES (3, 'c', 'y')");
    let warning = ["dbo.item is degraded", "lacks note", "sys.sp_cdc_enable_table"];
    f.fails("run --once", 3).says(&warning);
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}, NOTE VARCHAR: 1|a|NULL 2|b|NULL 3|c|NULL"));
    assert_holds(&f.run("status").stdout, &warning);
    assert_eq!(f.state("source", "dbo.item").unwrap(), "degraded");

    let health = format!("{}/healthz", f.listen());
    let mut service = f.start("run");
    service.wait_for_log(warning[0]);
    let (status, problem) = get(&health).unwrap();
    assert_eq!(status, 503);
    assert_holds(&problem, &warning);

    f.source.execute(problem.split_once("Have a DBA run:\n").unwrap().1);
    f.wait_until_same("dbo.item");
    wait_until("it is healthy again", || get(&health).unwrap().0 == 200);
    service.wait_for_log(RETIRE);
    f.source.execute(service.stderr().split_once(RETIRE).unwrap().1.lines().next().unwrap());
    f.source.execute("INSERT item VALUES (4, 'd', 'z')");
    f.wait_until_same("dbo.item");
    service.stop().never_says("a gap");
    assert_eq!(f.capture_instances(), ["dbo_item_v2"]);
}

#[test]
fn defaults_reach_old_rows_exactly_as_the_source_gives_them() {
    let f = applying();
    f.source.execute("ALTER TABLE item ADD tier int NOT NULL DEFAULT 7, a int DEFAULT 8, b int DEFAULT 9 WITH VALUES");
    f.source.execute("INSERT item (id, v) VALUES (3, 'c')");
    f.capture_again("dbo.item");
    f.run("run --once");
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}, TIER, A, B: 1|a|7|NULL|9 2|b|7|NULL|9 3|c|7|8|9"));
}

#[test]
fn a_backlog_is_drained_from_the_old_instance_and_each_change_is_published_once() {
    for access in [Access::ChangeFunction, Access::ChangeTable] {
        let f = applying();
        f.limit_rights(access, &["dbo.item"]);
        insert_each(&f, 3..1003);
        f.source.execute("ALTER TABLE item ADD note int");
        insert_each(&f, 1003..1010);
        f.capture_again("dbo.item");
        insert_each(&f, 1010..1020);
        f.source.execute("UPDATE item SET note = id WHERE id % 100 = 11");
        f.run("run --once").says(&[RETIRE]).never_says("a gap");
        assert_eq!(created_ids(&f), Vec::from_iter(3..1020), "{access:?}");
        f.assert_same("dbo.item");
    }
}

#[test]
fn a_switch_under_a_steady_writer_loses_and_doubles_nothing() {
    let f = applying();
    f.file.set("source.manage_capture_instances = true");
    let mut service = f.start("run");
    service.wait_for_log("source: reading");
    let mut next = 3;
    let mut write = || {
        insert_each(&f, next..next + 3);
        next += 3;
    };
    for (column, instance) in [("a", "dbo_item_v2"), ("b", "dbo_item_v3")] {
        write();
        f.source.execute(&format!("ALTER TABLE item ADD {column} int NOT NULL DEFAULT 7"));
        wait_until("only the new instance is left", || {
            write();
            f.capture_instances() == [instance]
        });
    }
    f.wait_until_same("dbo.item");
    service.stop().never_says("a gap");
    // Backfills may have brought the last rows ahead of their own events.
    f.run("source --once");
    assert_eq!(created_ids(&f), Vec::from_iter(3..next));
}

#[test]
fn an_old_instance_dropped_before_it_is_drained_is_a_gap_that_a_reload_mends() {
    let f = applying();
    insert_each(&f, 3..10);
    f.source.execute("ALTER TABLE item ADD note int NOT NULL DEFAULT 7");
    f.source.execute("DELETE item WHERE id = 1");
    f.capture_again("dbo.item");
    f.source.execute("DELETE item WHERE id = 2");
    // Holds the source in the old instance, short of the first delete.
    f.set_rules("source", &["DDL INCLUDE ALL EVENTACTIONS (SUSPEND)"]);
    let mut service = f.start("run");
    service.wait_for_log("the source is held");
    f.source.execute("EXEC sys.sp_cdc_disable_table N'dbo', N'item', N'dbo_item'");
    f.run("ddl apply dbo.item");
    service.wait_for_log("a gap in the changes: the capture instance dbo_item is gone");
    f.wait_until_same("dbo.item");
    service.stop().never_says(RETIRE);
}

#[test]
fn manage_capture_instances_does_the_dbas_part_within_one_run_and_captures_no_hidden_column() {
    let f = Fixture::new();
    f.source.execute("CREATE TABLE item (id int PRIMARY KEY, hidden int, v varchar(9))");
    f.source.capture("dbo.item", ", @captured_column_list = N'id, v'");
    f.source.insert("dbo.item", ["1, 0, 'a'"]);
    f.file.set("source.manage_capture_instances = true");
    f.set_rules("sink", &[APPLY]);
    f.run("source --once");
    f.source.execute("ALTER TABLE item ADD note int");
    f.source.execute("UPDATE item SET note = 5");
    f.run("run --once");
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}, NOTE: 1|a|5"));
    assert_eq!(f.source.rows("SELECT capture_instance, role_name FROM cdc.change_tables"), ["dbo_item_v2|cdc_readers"]);
}

#[test]
fn manage_capture_instances_without_the_rights_says_what_a_dba_has_to_run() {
    let f = Fixture::published(&["dbo.item"]);
    f.limit_rights(Access::ChangeFunction, &["dbo.item"]);
    f.file.set("source.manage_capture_instances = true");
    f.source.execute("ALTER TABLE item ADD note int");
    f.run("source --once").says(&["db_owner", "dbo.item is degraded"]);
    assert_eq!(f.capture_instances(), ["dbo_item"]);
    assert_holds(section(&f.fails("sink --once", 3).stderr, "until a DBA runs")[0], &["sys.sp_cdc_enable_table"]);
}

#[test]
fn a_column_that_the_second_instance_also_lacks_keeps_the_table_degraded() {
    let f = applying();
    f.source.execute("ALTER TABLE item ADD a int NOT NULL DEFAULT 7");
    let first_advice = f.fails("source --once", 3).after("Have a DBA run:\n").to_owned();
    f.source.execute("ALTER TABLE item ADD b int NOT NULL DEFAULT 8");
    f.source.execute(&first_advice);
    let log = f.fails("source --once", 3).says(&["dbo_item_v2 lacks b"]).stderr;

    // A table has room for two instances, so this advice drops the first.
    let advice = log.rsplit_once("Have a DBA run:\n").unwrap().1;
    advice.lines().take_while(|line| line.trim().starts_with("EXEC")).for_each(|statement| f.source.execute(statement));
    f.run("run --once");
    assert_eq!(f.changes("dbo.item"), ["ADD_COLUMN", "ADD_COLUMN"]);
    f.assert_same("dbo.item");
}

#[test]
fn a_column_added_and_renamed_in_one_backlog_is_not_forgotten() {
    let f = applying();
    f.source.execute("ALTER TABLE item ADD note int NOT NULL DEFAULT 7");
    f.source.execute("EXEC sp_rename 'item.note', 'memo', 'COLUMN'");
    f.source.execute(f.fails("source --once", 3).says(&["lacks memo"]).after("Have a DBA run:\n"));
    f.run("run --once");
    f.assert_same("dbo.item");
}
