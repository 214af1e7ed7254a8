//! Databases on different schema versions, and a release that reaches them one by one.

use super::tenants::{Tenants, track};
use crate::harness::{Fixture, Query, assert_holds};

fn tracked(f: Fixture, count: usize) -> Tenants {
    Tenants::new(f, count, |source| {
        track(source, "dbo.item", "id int PRIMARY KEY, v int");
        source.insert("dbo.item", ["1, 1", "2, 2"]);
    })
}

#[test]
fn versions_that_differ_from_the_start_load_side_by_side() {
    let t = Tenants::new(Fixture::new(), 3, |_| {});
    let versions = [
        ("id int PRIMARY KEY, total int, name varchar(3)", "1, 5, 'abc'"),
        ("name nvarchar(9), id bigint PRIMARY KEY, total decimal(9, 2)", "N'äöüßé', 1, 1.25"),
        ("id int PRIMARY KEY, Total smallint, added bit NOT NULL", "1, -7, 1"),
    ];
    for (index, (columns, row)) in versions.into_iter().enumerate() {
        t.source(index).create("dbo.item", columns);
        t.source(index).insert("dbo.item", [row]);
    }
    t.f.run("run --once");
    let rows =
        t.f.target.rows("SELECT ID, TOTAL, NAME, ADDED FROM DBO.ITEM WHERE NOT _TR_DELETED ORDER BY _TR_DATABASE");
    assert_eq!(rows, ["1|5.00|abc|NULL", "1|1.25|äöüßé|NULL", "1|-7.00|NULL|true"]);
    t.f.run("verify");
    t.f.run("check");
}

fn a_release_is_one_decision(f: Fixture) {
    let t = tracked(f, 3);
    t.f.run("run --once");
    let release = |index| {
        t.source(index)
            .execute("ALTER TABLE dbo.item ADD note varchar(9); EXEC('UPDATE dbo.item SET note = ''n'' WHERE id = 1')")
    };
    release(1);
    t.f.fails("run --once", 3).says(&["note", "ddl apply dbo.item"]);
    let (first, others) = (t.name(1), [t.name(0), t.name(2)].join(", "));
    assert_holds(&t.f.run("ddl list").stdout, &[&format!("`note` varchar(9) is in 1 of 3: {first}. Not in {others}")]);
    t.f.run("ddl apply dbo.item");
    t.source(0).execute("UPDATE dbo.item SET v = 9");
    t.f.run("run --once");
    t.assert_same("dbo.item");

    release(0);
    t.f.run("run --once");
    assert_holds(&t.f.run("ddl list").stdout, &["No schema change is waiting", "is in 2 of 3"]);
    t.f.run("verify");
    release(2);
    t.f.run("run --once");
    t.assert_same("dbo.item");
    assert_eq!(t.f.run("ddl list").stdout.trim(), "No schema change is waiting.");
}

#[test]
fn a_release_is_one_decision_in_snowflake() {
    a_release_is_one_decision(Fixture::new());
}

#[test]
fn a_release_is_one_decision_in_sql_server() {
    a_release_is_one_decision(Fixture::new().into_sql_server());
}

#[test]
fn a_release_under_cdc_with_a_rule_at_the_source_is_one_decision() {
    let t = Tenants::with_items(Fixture::new(), 3);
    t.f.file.set("source.manage_capture_instances = true\nsource.ddl = ['DDL INCLUDE ALL EVENTACTIONS (SUSPEND)']");
    t.f.file.set("sink.ddl = ['DDL INCLUDE ALL EVENTACTIONS (APPLY)']");
    let service = t.f.start("run");
    t.f.run("wait");
    let release = |index| t.source(index).execute("ALTER TABLE dbo.item ADD n int; EXEC('UPDATE dbo.item SET n = id')");
    (0..2).for_each(release);
    (0..2).for_each(|index| _ = t.wait_for_state(index, "degraded"));
    t.f.fails("wait", 3).says(&["is held at a schema change in"]);
    t.source(2).execute("UPDATE dbo.item SET v = 'x'");
    t.wait_for_rows(2, "dbo.item", "v", &["x", "x"]);
    assert_holds(&t.f.run("ddl list").stdout, &["The source is held here", "the source is held in 2 of 3"]);
    t.f.run("ddl apply dbo.item");
    release(2);
    t.wait_until_same("dbo.item");
    service.stop();
}

#[test]
fn renames_drops_and_wider_types_reach_one_database_at_a_time() {
    let t = tracked(Fixture::new(), 2);
    t.f.file.set("sink.ddl = ['DDL INCLUDE ALL EVENTACTIONS (APPLY)']");
    t.f.run("run --once");
    let steps = [
        "ALTER TABLE dbo.item ALTER COLUMN v bigint; UPDATE dbo.item SET v = 5000000000 WHERE id = 1",
        "EXEC sp_rename 'dbo.item.v', 'w', 'COLUMN'",
        "ALTER TABLE dbo.item ADD x int NOT NULL DEFAULT 4",
        "ALTER TABLE dbo.item DROP COLUMN w",
    ];
    for (id, (step, index)) in (3..).zip(steps.into_iter().flat_map(|step| [(step, 0), (step, 1)])) {
        t.source(index).execute(step);
        t.execute_everywhere(&format!("INSERT dbo.item (id) VALUES ({id})"));
        t.f.run("run --once");
        t.assert_same("dbo.item");
    }
    t.f.run("verify");
}

#[test]
fn a_type_that_the_others_cannot_share_waits_for_them() {
    let t = tracked(Fixture::new(), 2);
    t.f.file.set("sink.ddl = ['DDL INCLUDE ALL EVENTACTIONS (APPLY)']");
    t.f.run("run --once");
    let release =
        |index| t.source(index).execute("ALTER TABLE dbo.item ALTER COLUMN v varchar(9); UPDATE dbo.item SET v = 'x'");
    release(0);
    t.source(1).execute("UPDATE dbo.item SET v = 9");
    let conflict = format!("{} has the column `v` as int", t.name(1));
    t.f.fails("run --once", 1).says(&[&conflict]);
    assert_holds(&t.f.fails("check", 1).stdout, &["One target cannot hold both"]);
    assert_eq!([0, 1].map(|index| t.loaded(&t.name(index), "dbo.item", "v").unwrap()), [["1", "2"], ["9", "9"]]);

    let service = t.f.start("run");
    release(1);
    t.wait_until_same("dbo.item");
    service.stop();
}

#[test]
fn rows_with_no_key_are_counted_through_a_release() {
    let t = Tenants::new(Fixture::new(), 2, |source| {
        source.create("dbo.heap", "v int");
        source.insert("dbo.heap", [1, 1, 2]);
    });
    t.f.file.set("source.manage_capture_instances = true\nsink.ddl = ['DDL INCLUDE ALL EVENTACTIONS (APPLY)']");
    t.f.run("run --once");
    t.source(0).execute("ALTER TABLE dbo.heap ADD w int; EXEC('UPDATE dbo.heap SET w = 5 WHERE v = 2')");
    t.f.run("run --once");
    t.execute_everywhere("DELETE TOP (1) FROM dbo.heap WHERE v = 1");
    t.f.run("run --once");
    t.assert_same("dbo.heap");
    t.f.run("verify");
}
