//! Getting past a change: by command, by hand, and through a crash.

use super::support::{APPLY, ITEM, SUSPEND, section};
use crate::harness::{Fixture, Query, assert_holds};

const NOTHING_WAITS: &str = "No schema change is waiting.\n";

/// A change that takes two statements on the target: `V` moves aside, and a new `V` is added.
fn retyped() -> Fixture {
    let f = Fixture::new();
    f.source.create("dbo.item", "id int PRIMARY KEY, v varchar(9)");
    f.source.insert("dbo.item", ["1, '1'"]);
    f.run("source --once");
    f.source.insert("dbo.item", ["2, '2'"]);
    f.source.execute("ALTER TABLE item ALTER COLUMN v int");
    f.source.insert("dbo.item", ["3, 3"]);
    f
}

const RETYPED: &str = "ID, V_TR_OLD_3 VARCHAR, V: 1|1|1 2|2|2 3|NULL|3";

#[test]
fn queued_changes_are_listed_in_order_and_settled_one_at_a_time_with_the_sink_down() {
    let f = Fixture::published(&["dbo.item"]);
    assert_eq!(f.run("ddl list").stdout, NOTHING_WAITS);
    f.fails("ddl apply dbo.item", 1).says(&["no schema change is waiting for dbo.item"]);
    for (id, change) in [(3, "ADD wanted int"), (4, "ADD unwanted int"), (5, "DROP COLUMN v")] {
        f.source.execute(&format!("INSERT item (id, v) VALUES ({id}, 'x')"));
        f.source.execute(&format!("ALTER TABLE item {change}"));
    }
    f.source.execute("INSERT item (id) VALUES (6)");
    f.fails("run --once", 3).says(&["+ wanted int NULL"]);
    let list = f.run("ddl list").stdout;
    let differences: Vec<&str> = list.lines().map(str::trim).filter(|line| line.ends_with(" NULL")).collect();
    assert_eq!(differences, ["+ wanted int NULL", "+ unwanted int NULL", "- v varchar(9) NULL"]);

    assert_holds(&f.run("ddl apply dbo.item").stdout, &[r#"ADD COLUMN "WANTED""#, "have a DBA run this", "2 more"]);
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}, WANTED: 1|a|NULL 2|b|NULL 3|x|NULL"));
    f.fails("sink --once", 3).says(&["+ unwanted int NULL"]).never_says("+ wanted");
    assert_holds(&f.run("ddl skip dbo.item").stdout, &["Skipped dbo.item: schema change ADD_COLUMN"]);
    f.fails("sink --once", 3).says(&["- v varchar(9) NULL"]);
    assert_eq!(f.target.value("SELECT MAX(id) FROM dbo.item"), "5");
    f.run("ddl apply dbo.item");
    assert_eq!(f.run("ddl list").stdout, NOTHING_WAITS);
    f.run("sink --once");
    assert_eq!(
        f.picture("dbo.item"),
        format!("{ITEM}, WANTED: 1|a|NULL 2|b|NULL 3|x|NULL 4|x|NULL 5|x|NULL 6|NULL|NULL")
    );
}

#[test]
fn one_command_settles_every_change_of_every_table_or_of_a_pattern() {
    let f = Fixture::loaded(&["dbo.item", "dbo.other", "dbo.stage_a", "dbo.stage_b"]);
    assert_eq!(f.run("ddl apply --all").stdout, NOTHING_WAITS);
    f.fails("ddl apply", 2).says(&["<TABLE>"]);
    f.fails("ddl skip dbo.st*", 1).says(&["no schema change is waiting for dbo.st*"]);
    for table in ["item", "other", "stage_a", "stage_b"] {
        for (id, change) in [(3, "ADD extra int"), (4, "DROP COLUMN v")] {
            f.source.execute(&format!("ALTER TABLE {table} {change}"));
            f.source.execute(&format!("INSERT {table} (id) VALUES ({id})"));
        }
    }
    f.fails("run --once", 3);
    assert_holds(&f.run("ddl list").stdout, &["\n    tailrace ddl apply --all\n"]);

    assert_eq!(f.run("ddl skip dbo.stage_?").stdout.matches("Skipped").count(), 2);
    assert_eq!(f.run("ddl skip --all dbo.stage_?").stdout.matches("Skipped").count(), 2);
    assert_eq!(f.run("ddl apply --all").stdout.matches("Applied").count(), 4);
    assert_eq!(f.run("ddl list").stdout, NOTHING_WAITS);
    f.run("sink --once");
    for (tables, added) in [(["dbo.item", "dbo.other"], true), (["dbo.stage_a", "dbo.stage_b"], false)] {
        for table in tables {
            assert_eq!(f.picture(table).contains("EXTRA"), added, "{table}");
            assert_eq!(f.target.value(&format!("SELECT COUNT(*) FROM {table}")), "4");
        }
    }
}

#[test]
fn all_releases_a_held_source_too() {
    let f = Fixture::loaded(&["dbo.item"]);
    f.set_rules("source", &[SUSPEND]);
    f.source.execute("ALTER TABLE item DROP COLUMN v");
    f.source.execute("INSERT item VALUES (3)");
    f.fails("source --once", 3);
    assert_holds(&f.run("ddl apply --all").stdout, &["Applied dbo.item", "The source resumes dbo.item"]);
    f.run("run --once");
    assert_eq!(f.target.value("SELECT COUNT(*) FROM dbo.item"), "3");
}

#[test]
fn a_change_applied_before_the_sink_reaches_it_alters_the_target_only_when_it_does() {
    let f = retyped();
    f.run("sink --once");
    f.run("source --once");
    f.run("ddl apply dbo.item").never_says("Ran ");
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}: 1|1"));
    f.run("sink --once");
    assert_eq!(f.picture("dbo.item"), RETYPED);
}

#[test]
fn a_decision_holds_for_one_sink_only() {
    let f = retyped();
    f.file.copy("second.toml").set("sink.name = 'second'\nsink.target = 'second.{table}'");
    f.fails("run --once", 3);
    f.run("ddl skip dbo.item");
    f.fails("sink --once -c second.toml", 3);
    f.run("ddl apply dbo.item -c second.toml");
    f.run("sink --once");
    f.run("sink --once -c second.toml");
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}: 1|1 2|2 3|3"));
    assert_eq!(f.picture("second.item"), RETYPED);
}

#[test]
fn a_target_altered_by_hand_to_match_settles_the_change() {
    let f = retyped();
    f.source.create_items("dbo.slim");
    f.settle_by_hand(&f.fails("run --once", 3).stderr);
    f.run("sink --once");
    assert_eq!(f.picture("dbo.item"), RETYPED);

    f.source.execute("ALTER TABLE slim DROP COLUMN v");
    f.source.execute("INSERT slim VALUES (3)");
    f.fails("run --once", 3);
    f.target.execute("ALTER TABLE dbo.slim DROP COLUMN v");
    f.run("sink --once");
    assert_eq!(f.picture("dbo.slim"), "ID: 1 2 3");
    assert_eq!(f.run("ddl list").stdout, NOTHING_WAITS);
}

#[test]
fn a_column_added_by_hand_with_another_type_settles_nothing_and_keeps_its_values() {
    let f = Fixture::loaded(&["dbo.item"]);
    f.target.execute("ALTER TABLE dbo.item ADD COLUMN note BOOLEAN DEFAULT TRUE");
    f.source.execute("ALTER TABLE item ADD note int NOT NULL DEFAULT 7");
    f.capture_again("dbo.item");
    f.settle_by_hand(&f.fails("run --once", 3).stderr);
    f.run("sink --once");
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}, NOTE_ALTERED BOOLEAN, NOTE: 1|a|true|7 2|b|true|7"));
}

#[test]
fn a_skipped_column_is_loaded_once_it_is_added_by_hand() {
    let f = Fixture::published(&["dbo.item"]);
    f.source.execute("ALTER TABLE item ADD note int NOT NULL DEFAULT 7");
    f.capture_again("dbo.item");
    f.fails("run --once", 3);
    f.run("ddl skip dbo.item");
    f.run("sink --once");
    f.target.execute("ALTER TABLE dbo.item ADD COLUMN note NUMBER");
    f.run("sink --once").says(&["now loading NOTE", "  tailrace snapshot dbo.item\n"]);
    f.run("snapshot dbo.item");
    f.run("run --once");
    f.assert_same("dbo.item");
}

#[test]
fn a_crash_after_any_statement_of_an_apply_is_harmless() {
    let crash = |f: &Fixture, command| {
        let crashed = f.start_with(command, |command| command.env("TAILRACE_CRASH_AT", "sink.after_alter")).wait();
        assert_eq!(crashed.says(&["crash point sink.after_alter"]).code, None);
    };
    let f = retyped();
    f.file.copy("ruled.toml").set(&format!("[sink]\nname = 'ruled'\ntarget = 'ruled.{{table}}'\nddl = ['{APPLY}']"));
    f.fails("run --once", 3);

    crash(&f, "ddl apply dbo.item");
    f.fails("sink --once", 3).says(&[r#"ADD COLUMN "V""#]).never_says("RENAME COLUMN");
    crash(&f, "ddl apply dbo.item");
    f.run("sink --once");
    assert_eq!(f.picture("dbo.item"), RETYPED);

    crash(&f, "sink --once -c ruled.toml");
    crash(&f, "sink --once -c ruled.toml");
    f.run("sink --once -c ruled.toml");
    assert_eq!(f.picture("ruled.item"), RETYPED);
}

#[test]
fn ddl_apply_beside_a_suspended_sink_alters_the_target_once_and_lets_it_go_on() {
    let f = retyped();
    f.set_rules("sink", &[SUSPEND]);
    let mut service = f.start("run");
    service.wait_for_log("schema change ALTER_COLUMN");
    assert_holds(&f.run("ddl apply dbo.item").stdout, &["RENAME COLUMN", "ADD COLUMN"]);
    f.wait_until_same("dbo.item");
    assert_eq!(f.picture("dbo.item"), RETYPED);
    assert_eq!(f.run("ddl list").stdout, NOTHING_WAITS);
    service.stop().never_says("dbo.item: ran ");
}

#[test]
fn the_list_has_one_script_for_the_dba_and_rules_pass_what_needs_no_sql() {
    let f = Fixture::loaded(&["dbo.item", "dbo.other", "dbo.widened"]);
    f.set_rules("sink", &["DDL INCLUDE ALL NOSQL EVENTACTIONS (LOG, APPLY)", SUSPEND]);
    for change in ["item ADD a int", "item ADD b int", "other ADD c int", "widened ALTER COLUMN v varchar(20)"] {
        f.source.execute(&format!("ALTER TABLE {change}"));
    }
    f.source.execute("UPDATE item SET a = 1, b = 2; UPDATE other SET c = 3; UPDATE widened SET v = 'more than nine'");
    f.fails("run --once", 3);
    f.assert_same("dbo.widened");

    let list = f.run("ddl list").never_says("dbo.widened").stdout;
    assert_holds(&list, &["To apply all 3 changes, run:\n    tailrace ddl apply --all\n"]);
    assert_eq!(list.matches("sp_cdc_enable_table").count(), 2, "{list}");
    f.source.execute(&section(&list, &format!("run this in {}", f.name)).join("\n"));
    f.run("ddl apply --all");
    f.run("run --once");
    ["dbo.item", "dbo.other"].into_iter().for_each(|table| f.assert_same(table));
}
