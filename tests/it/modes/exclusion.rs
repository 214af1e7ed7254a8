//! `exclude = true` takes tables out of a pattern.

use crate::harness::{Fixture, Query, assert_holds};

fn published(f: &Fixture) -> Vec<String> {
    let names = f.kafka.topics().into_iter().filter_map(|(topic, _)| Some(topic.split_once(".dbo.")?.1.to_owned()));
    let mut names: Vec<String> = names.collect();
    names.sort();
    names
}

#[test]
fn a_table_that_cannot_be_read_troubles_no_command_once_it_is_excluded() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.source.execute("CREATE TABLE scratch_1 (id int PRIMARY KEY)");
    f.file.set("tables = [{name = 'dbo.*'}]");
    f.fails("check", 1);
    f.file.table("dbo.Scratch*", "exclude = true");
    for command in ["check", "check --sql", "run --once", "verify", "status"] {
        let output = f.run(command);
        assert!(!(output.stdout + &output.stderr).to_lowercase().contains("scratch"), "{command}");
    }
    f.assert_same("dbo.item");
    assert_eq!(published(&f), ["item"]);
}

#[test]
fn only_a_name_or_exclude_false_brings_a_table_back_and_it_keeps_earlier_options() {
    let f = Fixture::with_items(&["dbo.item", "dbo.x_named", "dbo.x_back", "dbo.x_out", "dbo.paused"]);
    f.file.set(
        "tables = [{name = 'dbo.*', exclude_columns = ['v']}, {name = 'dbo.paused'}, {name = 'dbo.x_*', exclude = true},
           {name = 'dbo.x_named'}, {name = 'dbo.x_b*', exclude = false}, {name = 'dbo.PAUSED', exclude = true},
           {name = 'dbo.itme', exclude = true}, {name = '*', partitions = 1}]",
    );
    assert_holds(&f.run("check").stdout, &["dbo.itme: no such table", "dbo.item"]);
    f.run("run --once").says(&["dbo.itme: no such table"]);
    assert_eq!(published(&f), ["item", "x_back", "x_named"]);
    assert!(!f.target.columns("dbo.x_named").iter().any(|column| column.starts_with("V ")));
}

#[test]
fn a_sink_with_only_exclusions_loads_the_other_tables() {
    let f = Fixture::with_items(&["dbo.item", "dbo.other"]);
    f.run("source --once");
    f.file.set("tables = [{name = 'dbo.other', exclude = true}]");
    f.fails("source --once", 2).says(&["[[tables]]"]);
    f.run("sink --once");
    f.assert_same("dbo.item");
    assert!(f.target.try_query("SELECT 1 FROM dbo.other").is_err());
}

#[test]
fn the_script_for_unseen_tables_leaves_excluded_ones_alone() {
    let f = Fixture::new();
    for table in ["item", "x_named", "x_out"] {
        f.source.execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY)"));
    }
    f.source.execute(&format!("CREATE LOGIN {} WITH PASSWORD = N'{}'", f.name, f.stack.mssql_password));
    f.file.set(&format!("source.user = '{}'", f.name));
    f.file.set("tables = [{name = 'dbo.*'}, {name = 'dbo.x_*', exclude = true}, {name = 'dbo.x_named'}]");
    f.source.connect_as_product().execute(&f.fails("check --sql", 1).stdout);
    let captured = f.source.rows("SELECT name FROM sys.tables WHERE is_tracked_by_cdc = 1 ORDER BY name");
    assert_eq!(captured, ["item", "x_named"]);
    f.run("check");
}
