//! A reload, a truncate, a gap or a restore in one database touches only its rows.

use super::tenants::{Tenants, track};
use crate::harness::{Fixture, Query};

fn only_that_database_reloads(f: Fixture) {
    let t = Tenants::with_items(f, 3);
    t.f.file.set("tables = [{name = 'dbo.item', on_gap = 'stop'}]");
    t.f.run("run --once");
    t.source(1).execute("DELETE dbo.item WHERE id = 1");
    t.source(1).lose_changes("dbo.item");
    t.source(0).execute("UPDATE dbo.item SET v = 'x'");
    let remedy = format!("snapshot dbo.item --database {}", t.name(1));
    t.f.fails("run --once", 1).says(&[&remedy]);
    assert_eq!(t.loaded(&t.name(0), "dbo.item", "v").unwrap(), ["x", "x"]);
    t.f.run(&remedy);
    t.f.run("run --once");
    t.assert_same("dbo.item");
    assert_eq!(t.snapshot_rows("dbo.item"), [2, 3, 2]);

    t.f.file.table("dbo.item", "on_gap = 'reload'");
    t.source(2).back_up();
    t.source(2).execute("INSERT dbo.item VALUES (3, 'undone')");
    t.f.run("run --once");
    t.source(2).restore();
    t.source(2).execute("UPDATE dbo.item SET v = 'again'");
    t.f.run("run --once");
    t.assert_same("dbo.item");
    assert_eq!(t.snapshot_rows("dbo.item"), [2, 3, 4]);

    t.f.run("snapshot dbo.item");
    t.f.run("run --once");
    t.assert_same("dbo.item");
    assert_eq!(t.snapshot_rows("dbo.item"), [4, 4, 6]);
}

#[test]
fn only_that_database_reloads_in_snowflake() {
    only_that_database_reloads(Fixture::new());
}

#[test]
fn only_that_database_reloads_in_sql_server() {
    only_that_database_reloads(Fixture::new().into_sql_server());
}

#[test]
fn a_truncate_or_a_dropped_table_touches_one_database() {
    let t = Tenants::new(Fixture::new(), 3, |source| {
        track(source, "dbo.item", "id int PRIMARY KEY");
        source.insert("dbo.item", 1..3);
    });
    t.f.file.set("sink.ddl = ['DDL INCLUDE ALL EVENTACTIONS (APPLY)']");
    t.f.run("run --once");
    t.source(1).execute("TRUNCATE TABLE dbo.item; INSERT dbo.item VALUES (7)");
    t.f.run("run --once");
    t.assert_same("dbo.item");

    t.source(2).execute("DROP TABLE dbo.item");
    t.source(0).insert("dbo.item", [3]);
    t.f.run("run --once");
    let loaded = |index| t.loaded(&t.name(index), "dbo.item", "id").unwrap().join(" ");
    assert_eq!([0, 1, 2].map(loaded), ["1 2 3", "7", "1 2"]);

    track(t.source(2), "dbo.item", "id int PRIMARY KEY");
    t.source(2).insert("dbo.item", [8]);
    t.f.run("run --once");
    t.assert_same("dbo.item");
}
