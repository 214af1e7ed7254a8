//! Processes of one pipeline whose files differ.

use super::snapshots;
use crate::harness::{Fixture, Process, Query, assert_holds, free_port, get, wait_for, wait_until};

const TABLES: [&str; 4] = ["dbo.a1", "dbo.a2", "dbo.b1", "dbo.b2"];

/// Starts a service with these `tables`, and returns it with the address of its health check.
fn start(f: &Fixture, command: &str, name: &str, tables: &str) -> (Process, String) {
    let address = format!("127.0.0.1:{}", free_port());
    f.file.copy(name).set(&format!("tables = [{tables}]\nhttp.listen = '{address}'"));
    let mut process = f.start(&format!("{command} -c {name}"));
    process.wait_for_log(if command == "sink" { "sink: loading into" } else { "source: reading" });
    (process, format!("http://{address}/healthz"))
}

fn insert_and_await(f: &Fixture, tables: &[&str], id: u8) {
    tables.iter().for_each(|table| f.source.execute(&format!("INSERT {table} VALUES ({id}, 'new')")));
    tables.iter().for_each(|table| f.wait_until_same(table));
}

fn complaint(health: &str) -> String {
    wait_for("health turns bad", || get(health).filter(|(status, _)| *status == 503)).1
}

/// Adds a row whose `v` must not be published, and waits until the rest of it is.
fn assert_withholds(f: &Fixture, table: &str, id: u8) {
    f.source.execute(&format!("INSERT {table} VALUES ({id}, 'secret')"));
    let has_row = |brief: &String| brief.split([' ', '|']).nth(1) == Some(&id.to_string());
    wait_until("the row is published", || f.briefs(table).iter().any(has_row));
    assert!(f.briefs(table).iter().all(|brief| !brief.contains("secret")));
}

#[test]
fn files_that_select_different_tables_have_them_all_served_also_beside_a_run_with_once() {
    let f = Fixture::with_items(&TABLES);
    let services = [start(&f, "run", "a.toml", "{name = 'dbo.a*'}"), start(&f, "run", "b.toml", "{name = 'dbo.b*'}")];
    insert_and_await(&f, &TABLES, 3);
    f.source.create_items("dbo.a3");
    f.wait_until_same("dbo.a3");

    // The run cannot end while this snapshot crawls.
    f.source.create("dbo.slow", "id int PRIMARY KEY");
    f.source.insert("dbo.slow", 0..2000);
    let once = f.file.copy("once.toml");
    once.set("tables = [{name = 'dbo.slow'}]\nsource = {max_mb_per_second = 0.001, max_rows_per_query = 5}");
    let mut once = f.start("source --once -c once.toml");
    once.wait_for_log("snapshot started");
    insert_and_await(&f, &TABLES, 4);
    once.stop();

    for (_, health) in &services {
        wait_until("health is good", || get(health).is_some_and(|(status, _)| status == 200));
    }
    assert_eq!(TABLES.map(|table| snapshots(&f, table)), [1; 4]);
}

#[test]
fn a_rolling_change_adds_tables_at_once_and_changes_the_others_when_the_old_file_has_gone() {
    let f = Fixture::with_items(&TABLES);
    let (old, _) = start(&f, "run", "old.toml", "{name = 'dbo.a*'}");
    insert_and_await(&f, &TABLES[..2], 3);
    let _new = start(&f, "run", "new.toml", "{name = '*'}, {name = 'dbo.a1', target = 'moved.a1'}");
    insert_and_await(&f, &TABLES, 4);
    assert!(!f.target.tables().contains(&"MOVED.A1".to_owned()));

    old.stop();
    insert_and_await(&f, &TABLES[1..], 5);
    let moved = || f.target.try_query("SELECT id FROM moved.a1").is_ok_and(|(_, rows)| rows.len() == 4);
    wait_until("the new target is loaded", moved);
    assert_eq!(TABLES.map(|table| snapshots(&f, table)), [1; 4]);
}

#[test]
fn a_column_that_any_file_withholds_is_published_by_no_process() {
    let (tables, strict) = (&TABLES[..2], "{name = '*', exclude_columns = ['v']}");
    let f = Fixture::with_items(tables);
    f.file.remove("sink");
    let (_old, health) = start(&f, "source", "old.toml", "{name = '*'}");
    let (new, _) = start(&f, "source", "new.toml", strict);
    tables.iter().for_each(|table| assert_withholds(&f, table, 3));
    f.fails("source --once", 1).says(&["dbo.a1", "dbo.a2", "withholds", "the same file"]);
    tables.iter().for_each(|table| assert_withholds(&f, table, 4));

    // Its crash does not undo its change, although the run with the old file has started since.
    drop(new);
    // It may first report that the run has fenced it.
    wait_until("health names the table", || complaint(&health).contains("dbo.a"));
    assert_holds(&complaint(&health), &["Restart this process"]);
    f.source.execute("INSERT a1 VALUES (5, 'secret')");
    let _new = start(&f, "source", "new.toml", strict);
    assert_withholds(&f, "dbo.a1", 6);
    wait_until("health is good", || get(&health).is_some_and(|(status, _)| status == 200));
}

#[test]
fn files_that_withhold_different_columns_stop_the_table_until_one_has_gone() {
    let f = Fixture::with_items(&["dbo.spared"]);
    f.source.create("dbo.item", "id int PRIMARY KEY, v varchar(9), w varchar(9)");
    f.file.remove("sink");
    let excluding = |column| format!("{{name = '*'}}, {{name = 'dbo.item', exclude_columns = ['{column}']}}");
    let (old, health) = start(&f, "source", "old.toml", &excluding("w"));
    let _new = start(&f, "source", "new.toml", &excluding("v"));
    assert_holds(&complaint(&health), &["dbo.item", "the same file"]);
    f.source.execute("INSERT item VALUES (1, 'secret', 'shown'); INSERT spared VALUES (3, 'c')");
    wait_until("the other table goes on", || f.briefs("dbo.spared").iter().any(|event| event.ends_with(" 3|c")));

    old.stop();
    wait_until("the table goes on", || !f.events("dbo.item").is_empty());
    assert!(f.briefs("dbo.item").iter().all(|brief| !brief.contains("secret")));
}

#[test]
fn a_table_that_its_process_cannot_find_fails_the_health_of_one_that_can() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.source.execute("CREATE VIEW dbo.seen AS SELECT id FROM dbo.item");
    f.file.remove("sink");
    // A pattern passes views over, and the file that withholds more has the first claim.
    let _strict = start(&f, "source", "strict.toml", "{name = '*', exclude_columns = ['v']}");
    let (_other, health) = start(&f, "source", "other.toml", "{name = 'dbo.seen', mode = 'full_refresh'}");
    assert_holds(&complaint(&health), &["dbo.seen is served by no process"]);
}
