//! Rights and rules are by subject.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use super::gate::{self, refusal};
use crate::harness::{Fixture, Query};

#[test]
fn a_refusal_for_one_subject_stops_only_its_table_which_goes_on_once_it_is_allowed() {
    let f = Fixture::with_items(&["dbo.item", "dbo.unknown", "dbo.barred", "dbo.invalid"]);
    let refusals = [(".unknown-value", 401), (".barred-key", 40301), (".invalid-value", 42201)];
    let is_strict = Arc::new(AtomicBool::new(true));
    let strict = is_strict.clone();
    gate::install(&f, move |asked| {
        let (_, code) = refusals.iter().find(|(subject, _)| asked.path.contains(subject))?;
        strict.load(Relaxed).then(|| refusal(*code, "The registry's own words"))
    });
    let failed = f.fails("run --once", 1).says(&["The registry's own words"]).never_says("trying again");
    failed.says(&["dbo.unknown stopped", "status 401", ".barred-key", "the rights to", "status 422"]);
    f.assert_same("dbo.item");

    let mut service = f.start("run");
    service.wait_for_log("dbo.barred stopped");
    f.source.execute("UPDATE item SET v = 'later'");
    f.wait_until_same("dbo.item");
    is_strict.store(false, Relaxed);
    ["dbo.unknown", "dbo.barred", "dbo.invalid"].iter().for_each(|table| f.wait_until_same(table));
    service.stop();
}

#[test]
fn schemas_that_are_registered_need_no_right_to_write_and_a_sink_needs_none_to_read() {
    let f = Fixture::with_items(&["dbo.item", "dbo.altered"]);
    f.run("source --once");
    gate::install(&f, |asked| match asked.path.starts_with("/schemas/") {
        true => Some(refusal(40301, "User is denied operation Read")),
        false => asked.registers().then(|| refusal(42205, "Subject is in read-only mode")),
    });
    f.source.execute("UPDATE item SET v = 'later'");
    f.run("run --once");
    f.assert_same("dbo.item");

    f.source.execute("ALTER TABLE altered DROP COLUMN v; DELETE item WHERE id = 1");
    f.fails("run --once", 1).says(&["dbo.altered stopped", "read-only mode"]);
    f.assert_same("dbo.item");
}

#[test]
fn a_schema_that_may_not_be_added_is_still_found_after_others_have_been_added() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.run("source --once");
    let [is_open, was_refused] = [false; 2].map(|flag| Arc::new(AtomicBool::new(flag)));
    let (open, refused) = (is_open.clone(), was_refused.clone());
    gate::install(&f, move |asked| match asked.path.contains(".item-") {
        true if !open.load(Relaxed) => Some(refusal(50001, "Not yet")),
        true if asked.registers() => {
            refused.store(true, Relaxed);
            Some(refusal(40301, "User is denied operation Write"))
        }
        _ => None,
    });
    f.source.create_items("dbo.added");
    f.source.execute("UPDATE item SET v = 'later'");
    let mut service = f.start("run");
    service.wait_for_log("dbo.added: snapshot done");
    is_open.store(true, Relaxed);
    f.wait_until_same("dbo.item");
    service.stop().never_says("denied");
    assert!(was_refused.load(Relaxed));
}

#[test]
fn a_refusal_of_the_control_events_subject_ends_the_source() {
    let f = Fixture::with_items(&["dbo.item"]);
    gate::install(&f, |_| Some(refusal(40301, "User is denied operation Write")));
    f.fails("source", 1).says(&["control-value", "User is denied operation Write"]).never_says("trying again");
}
