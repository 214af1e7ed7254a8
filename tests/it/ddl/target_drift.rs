//! Someone alters the target in Snowflake.

use super::support::{APPLY, ITEM, section};
use crate::harness::{Fixture, Query, assert_holds};

#[test]
fn a_column_dropped_or_altered_by_hand_stops_its_table_with_a_report_that_mends_it() {
    let cases: [(&str, &[&str], &str); 4] = [
        ("dropped", &["DROP COLUMN v"], "- V VARCHAR(134217728)"),
        ("narrowed", &["DROP COLUMN v", "ADD COLUMN v VARCHAR(1)"], "~ V VARCHAR(134217728) -> VARCHAR(1)"),
        ("retyped", &["RENAME COLUMN v TO w", "ADD COLUMN v FLOAT"], "~ V VARCHAR(134217728) -> FLOAT"),
        ("unstamped", &["DROP COLUMN _TR_SYNCED_AT"], "- _TR_SYNCED_AT TIMESTAMP_TZ(9)"),
    ];
    let f = Fixture::loaded(&["dbo.dropped", "dbo.narrowed", "dbo.retyped", "dbo.unstamped", "dbo.other"]);
    f.set_rules("sink", &[APPLY]);
    for (name, changes, _) in cases {
        changes.iter().for_each(|change| f.target.execute(&format!("ALTER TABLE dbo.{name} {change}")));
        f.source.execute(&format!("INSERT {name} VALUES (3, '3.10')"));
    }
    f.source.execute("INSERT other VALUES (3, 'c')");
    let log = f.fails("run --once", 3).stderr;
    f.assert_same("dbo.other");

    for (name, _, difference) in cases {
        let report = log.split_once(&format!("dbo.{name}: its target")).unwrap().1;
        let report = report.split_once(&format!("  tailrace snapshot dbo.{name}\n")).unwrap().0;
        assert_eq!(section(report, "Columns"), [difference]);
        assert_eq!(f.target.value(&format!("SELECT COUNT(*) FROM dbo.{name}")), "2");
        f.settle_by_hand(report);
        f.run(&format!("snapshot dbo.{name}"));
    }
    f.run("run --once");
    cases.iter().for_each(|(name, ..)| f.assert_same(&format!("dbo.{name}")));
}

#[test]
fn a_column_made_not_null_by_hand_is_reported_like_any_other_drift() {
    let f = Fixture::loaded(&["dbo.item"]);
    f.target.execute("ALTER TABLE dbo.item ALTER COLUMN v SET NOT NULL");
    f.source.execute("INSERT item VALUES (3, NULL)");
    f.settle_by_hand(&f.fails("run --once", 3).says(&["altered outside Tailrace", "NOT NULL"]).stderr);
    f.run("sink --once");
    f.assert_same("dbo.item");
}

#[test]
fn a_running_sink_notices_drift_before_its_next_load() {
    let f = Fixture::loaded(&["dbo.item", "dbo.other"]);
    let mut service = f.start("run");
    f.source.execute("INSERT item VALUES (3, 'c')");
    f.wait_until_same("dbo.item");
    f.target.execute("ALTER TABLE dbo.item DROP COLUMN v");
    f.source.execute("INSERT item VALUES (4, 'd')");
    service.wait_for_log("has been altered outside Tailrace");
    f.source.execute("INSERT other VALUES (3, 'c')");
    f.wait_until_same("dbo.other");
    assert_eq!(f.picture("dbo.item"), "ID: 1 2 3");
    assert_holds(&service.stop().stderr, &[r#"ADD COLUMN "V" VARCHAR(134217728);"#]);
}

/// The emulator has no grants. A default goes the same way, with a table that is replaced or copied.
#[test]
fn extra_columns_are_left_alone_and_no_change_replaces_the_table() {
    let f = Fixture::loaded(&["dbo.item"]);
    f.set_rules("sink", &[APPLY]);
    f.target.execute("ALTER TABLE dbo.item ADD COLUMN mine VARCHAR DEFAULT 'default'");
    f.target.execute("UPDATE dbo.item SET mine = 'own' WHERE id = 1");
    f.target.execute("COMMIT");
    f.source.execute("UPDATE item SET v = 'c' WHERE id = 1");
    f.run("run --once");
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}, MINE VARCHAR: 1|c|own 2|b|default"));

    f.source.execute("DROP TABLE item");
    f.source.create("dbo.item", "id int PRIMARY KEY, v int, note int");
    f.source.insert("dbo.item", ["1, 1, 1", "3, 3, 3"]);
    f.run("run --once");
    f.assert_same("dbo.item");
    assert_eq!(f.target.rows("SELECT id, mine FROM dbo.item ORDER BY id"), ["1|own", "2|default", "3|default"]);
}
