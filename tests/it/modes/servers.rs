//! Old compatibility levels, strict collations and readable secondaries.

use super::support::*;
use crate::harness::{Fixture, Query, assert_holds};

/// Names and keys hold both i and I, which Turkish does not pair.
fn every_mode_works(f: &Fixture) {
    let (stamped, view) = ("dbo.Invoices", "dbo.InvoiceList");
    let columns = "ItemId varchar(9) PRIMARY KEY, TITLE varchar(9), Modified datetime DEFAULT GETDATE()";
    create(f, &EVERY_MODE, columns);
    f.source.execute(&format!("CREATE TABLE {stamped} ({columns})"));
    f.source.execute(&format!("CREATE VIEW {view} AS SELECT ItemId, TITLE FROM {stamped}"));
    f.file.table(stamped, "watermark = 'Modified'");
    f.file.table(view, FULL_REFRESH);
    f.file.set("source.max_rows_per_query = 2");
    let tables = [&EVERY_MODE[..], &[stamped]].concat();
    each(f, &tables, "INSERT $t (ItemId, TITLE) VALUES ('i', 'small'), ('I', 'capital'), ('x', 'other')");
    f.run("source --once");
    each(f, &tables, "UPDATE $t SET TITLE = 'changed', Modified = GETDATE() WHERE ItemId = 'i'");
    each(f, &[CAPTURED, NET, TRACKED, REFRESHED], "DELETE $t WHERE ItemId = 'I'");
    f.run("run --once");
    assert_all_same(f, &tables);
    f.assert_same(view);
}

#[test]
fn every_mode_works_under_a_case_sensitive_collation_at_level_100() {
    let f = Fixture::collated("Latin1_General_CS_AS");
    set_option(&f, "COMPATIBILITY_LEVEL = 100");
    every_mode_works(&f);
}

#[test]
fn every_mode_works_under_a_turkish_collation() {
    every_mode_works(&Fixture::collated("Turkish_CI_AS"));
}

#[test]
fn a_secondary_serves_every_mode_but_change_tracking_and_rowversion() {
    let numbered = "dbo.marked_by_id";
    let (served, refused) = ([CAPTURED, NET, numbered, REFRESHED], [TRACKED, MARKED]);
    let f = items(&[&served[..], &refused].concat());
    f.file.table(numbered, "watermark = 'id'");
    f.file.set("source.read_only = true");
    steer(&f, "secondary", "read_intent");
    let report = f.fails("check", 1).stdout;
    refused.iter().for_each(|table| assert_holds(&about(&report, &format!("{table}:")), &["secondary"]));
    f.fails("source --once", 1).says(&["dbo.marked: a secondary"]);

    each(&f, &refused, "DROP TABLE $t");
    f.file.set("tables = [{name = '*'}, {name = 'dbo.net', changes = 'net'}]");
    f.file.table(numbered, "watermark = 'id'");
    f.file.table(REFRESHED, FULL_REFRESH);
    f.run("source --once");
    each(&f, &served, "INSERT $t (id, v) VALUES (3, 'c')");
    f.source.captured();
    f.run("run --once");
    assert_all_same(&f, &served);
}
