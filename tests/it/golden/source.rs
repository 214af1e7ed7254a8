//! The T-SQL with which each mode reads a table: its first snapshot, and then an insert, an update and a delete.

use super::{
    schemas::EVERY_TYPE,
    statements::{Statements, assert_on_file, on_file, sent_to},
};
use crate::{
    harness::{Access, DEADLINE, Fixture, PrivateStack, poll, wait_until},
    modes::support::{CAPTURED, ITEM, MARKED, NET, REFRESHED, TRACKED, TWO_ITEMS, create, each},
};

pub const KEYLESS: &str = "id int, v varchar(9)";
pub const CHANGES: &str =
    "INSERT $t (id, v) VALUES (3, 'c'); UPDATE $t SET v = 'z' WHERE id = 1; DELETE $t WHERE id = 2";

/// Whether a statement reads a table or its changes for events. Other statements run on timers too, so whether a short
/// run sends them is a matter of chance.
fn reads_rows(statement: &str) -> bool {
    let is_probe = statement.contains("EXISTS (SELECT");
    !is_probe && ["[dbo].[", "cdc.["].iter().any(|name| statement.contains(name))
}

fn assert_reads(name: &str, heading: &str, table: &str, columns: &str, prepare: impl Fn(&Fixture)) {
    assert_on_file(&format!("source/{name}.sql"), heading, || {
        let server = PrivateStack::up(&format!("golden-{name}"), &["mssql"]);
        let f = Fixture::on_own_sql_server(&server);
        create(&f, &[table], columns);
        prepare(&f);
        for sql in [TWO_ITEMS, CHANGES] {
            each(&f, &[table], sql);
            // A change that is captured only after the snapshot has begun would bring further statements.
            if [CAPTURED, NET].contains(&table) {
                f.source.captured();
            }
            f.run("source --once");
        }
        let mut statements = Statements::default();
        statements.add(&f, sent_to(&server).into_iter().filter(|statement| reads_rows(statement)));
        statements
    });
}

#[test]
fn cdc_through_the_change_function() {
    let least_rights = |f: &Fixture| f.limit_rights(Access::ChangeFunction, &[CAPTURED]);
    assert_reads(
        "cdc-function",
        "CDC, for a login that may only call the change function.",
        CAPTURED,
        ITEM,
        least_rights,
    );
}

#[test]
fn cdc_through_the_change_table() {
    assert_reads("cdc-table", "CDC, for a login that may select from the change table.", CAPTURED, ITEM, |_| ());
}

#[test]
fn cdc_with_every_type() {
    assert_reads("cdc-types", "CDC, for a table with a column of every type.", CAPTURED, EVERY_TYPE, |_| ());
}

#[test]
fn cdc_without_a_key() {
    assert_reads("cdc-keyless", "CDC, for a table with no key.", CAPTURED, KEYLESS, |_| ());
}

#[test]
fn net_changes() {
    assert_reads("cdc-net", "CDC with changes = \"net\".", NET, ITEM, |_| ());
}

#[test]
fn change_tracking() {
    assert_reads("change-tracking", "Change Tracking.", TRACKED, ITEM, |_| ());
}

#[test]
fn watermark() {
    assert_reads("watermark", "A rowversion column as the watermark.", MARKED, ITEM, |_| ());
}

#[test]
fn full_refresh() {
    assert_reads("full-refresh", "A full refresh.", REFRESHED, ITEM, |_| ());
}

#[test]
fn catalog_queries_and_periodic_checks() {
    const FILE: &str = "source/catalog.sql";
    assert_on_file(FILE, "What a running source asks besides rows: the catalog, positions and safety checks.", || {
        let server = PrivateStack::up("golden-catalog", &["mssql"]);
        let (f, tables) = (Fixture::on_own_sql_server(&server), [CAPTURED, TRACKED, MARKED]);
        create(&f, &tables, ITEM);
        each(&f, &tables, TWO_ITEMS);
        f.file.table(MARKED, "interval = '200ms'");
        let service = f.start("source");
        let wait_for_events = |table, count| {
            wait_until("the events are published", || {
                f.kafka.topics().iter().any(|(topic, _)| *topic == f.topic(table)) && f.events(table).len() >= count
            })
        };
        tables.iter().for_each(|table| wait_for_events(table, 2));
        // A change to a table that is already idle is found by a probe, which is one more statement.
        wait_until("the tracked table is idle", || {
            server.statements().contains("change_tracking_tables WITH (NOLOCK)")
        });
        each(&f, &tables, CHANGES);
        tables.iter().for_each(|table| wait_for_events(table, 4));

        let (expected, mut statements) = (on_file(FILE), Statements::default());
        poll(DEADLINE / 8, || {
            statements.add(&f, sent_to(&server).into_iter().filter(|statement| !reads_rows(statement)));
            (!expected.is_empty() && expected.iter().all(|it| statements.0.contains(it))).then_some(())
        });
        service.stop();
        statements
    });
}
