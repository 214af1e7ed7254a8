//! What the consumers of a Debezium topic get when a table is reloaded.

use super::{assert_consumer_is_right, briefs, enable, read, topic};
use crate::harness::{Fixture, Query};

fn deletes_what_a_gap_hid(settings: &str) {
    let f = Fixture::with_items(&["dbo.items"]);
    enable(&f, settings);
    f.source.execute("INSERT items VALUES (3, 'c'), (4, 'd')");
    f.run("run --once");
    f.source.execute("UPDATE items SET v = 'z' WHERE id = 1; DELETE items WHERE id = 4");
    f.run("run --once");
    f.source.execute("DELETE items WHERE id IN (1, 3)");
    f.source.lose_changes("dbo.items");
    f.run("run --once").says(&["2 rows are gone"]);

    let all = ["r 1|a", "u 1|z", "d 1|z", "- 1", "r 2|b", "r 2|b", "r 3|c", "d 3|c", "- 3", "r 4|d", "d 4|d", "- 4"];
    assert_eq!(briefs(&f, "dbo.items"), all);
    let (_, delete) =
        read(&f, &topic(&f, "dbo.items")).into_iter().find(|(key, it)| key["id"] == 3 && it["op"] == "d").unwrap();
    assert_eq!((&delete["source"]["snapshot"], &delete["after"]), (&"false".into(), &().into()));
    assert_eq!(f.kafka.setting(&topic(&f, "dbo.items"), "cleanup.policy"), "compact");
    f.assert_same("dbo.items");
}

#[test]
fn rows_that_a_reload_finds_gone_get_a_delete_and_a_tombstone() {
    deletes_what_a_gap_hid("compact = true");
}

#[test]
fn the_same_holds_in_avro() {
    deletes_what_a_gap_hid("compact = true; format = 'avro'");
}

#[test]
fn a_live_row_is_not_deleted_because_its_keys_schema_has_changed() {
    let f = Fixture::with_items(&["dbo.items"]);
    enable(&f, "");
    f.run("source --once");
    f.file.set("debezium.schemas = false");
    f.source.execute("DELETE items WHERE id = 1");
    f.source.lose_changes("dbo.items");
    f.run("source --once").says(&["1 rows are gone"]);
    assert_eq!(briefs(&f, "dbo.items"), ["r 1|a", "d 1|a", "- 1", "r 2|b", "r 2|b"]);
}

#[test]
fn every_mode_follows_deletes_and_a_truncate() {
    let f = Fixture::new();
    enable(&f, "");
    f.source.execute("ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON");
    let modes = [
        ("tracked", "mode = 'change_tracking'"),
        ("polled", "watermark = 'version'"),
        ("refreshed", "mode = 'full_refresh'"),
        ("net", "changes = 'net'"),
    ];
    for (table, options) in modes {
        f.source
            .execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, v varchar(9) NOT NULL, version rowversion)"));
        f.source.execute(&format!("INSERT {table} (id, v) VALUES (1, 'a'), (2, 'b'), (3, 'c')"));
        f.file.table(&format!("dbo.{table}"), options);
    }
    f.source.execute("ALTER TABLE tracked ENABLE CHANGE_TRACKING");
    f.source.capture("dbo.net", ", @supports_net_changes = 1");
    let run_after = |sql: &str| {
        modes.iter().for_each(|(table, _)| f.source.execute(&sql.replace('?', table)));
        f.run("run --once");
        modes.iter().for_each(|(table, _)| assert_consumer_is_right(&f, &format!("dbo.{table}")));
    };
    run_after("UPDATE ? SET v = 'x' WHERE id = 1");
    run_after("DELETE ? WHERE id = 2; UPDATE ? SET v = 'y' WHERE id = 3; INSERT ? (id, v) VALUES (4, 'd')");
    f.source.execute("TRUNCATE TABLE tracked; TRUNCATE TABLE refreshed; TRUNCATE TABLE polled");
    run_after("INSERT ? (id, v) VALUES (5, 'e')");
    assert_eq!(briefs(&f, "dbo.tracked")[..3], ["r 1|x", "d 1|x", "- 1"]);
}

#[test]
fn a_flattened_row_is_deleted_as_its_mode_says() {
    let f = Fixture::with_items(&["dbo.items"]);
    enable(&f, "flatten = { delete_tombstone_handling_mode = 'rewrite', add_fields = 'op' }");
    f.run("source --once");
    f.source.execute("DELETE items WHERE id = 1");
    f.source.lose_changes("dbo.items");
    f.run("source --once");
    f.run("snapshot dbo.items");
    f.run("source --once");
    let of_first = read(&f, &topic(&f, "dbo.items")).into_iter().filter(|(key, _)| key["id"] == 1);
    let values: Vec<String> = of_first.map(|(_, value)| value.to_string()).collect();
    let expected =
        [r#"{"id":1,"v":"a","__deleted":"false","__op":"r"}"#, r#"{"id":1,"v":"a","__deleted":"true","__op":"d"}"#];
    assert_eq!(values, expected);
}

#[test]
fn a_sink_that_is_added_later_or_reloaded_alone_sends_the_consumers_no_snapshot() {
    let f = Fixture::with_items(&["dbo.items"]);
    let with_sink = f.file.copy("with-sink.toml").text();
    f.file.remove("sink");
    enable(&f, "own_events = false");
    f.run("source --once");
    f.source.execute("INSERT items VALUES (3, 'c')");
    f.run("source --once");
    f.run("check");
    assert_eq!(f.kafka.partitions(&f.topic("dbo.items")), 0);
    f.fails("tail dbo.items --once", 1).says(&["own_events = false"]);
    f.fails("sink --once -c with-sink.toml", 1).says(&["dbo.items", "own_events = false"]);

    f.file.write(&with_sink);
    enable(&f, "");
    f.source.execute("DELETE items WHERE id = 1");
    f.run("run --once");
    f.assert_same("dbo.items");
    f.run("snapshot dbo.items --sink-only");
    f.source.execute("INSERT items VALUES (4, 'd')");
    f.run("run --once");
    assert_eq!(f.briefs("dbo.items").iter().filter(|it| *it == "r 2|b").count(), 2);
    assert_eq!(briefs(&f, "dbo.items"), ["r 1|a", "d 1|a", "- 1", "r 2|b", "c 3|c", "c 4|d"]);

    f.file.remove("sink");
    f.file.set("debezium.own_events = false");
    f.source.execute("INSERT items VALUES (5, 'e')");
    f.run("source --once");
    assert_consumer_is_right(&f, "dbo.items");
    f.fails("sink --once -c with-sink.toml", 1).says(&["dbo.items", "own_events = false"]);
}

#[test]
fn after_a_restore_no_change_is_taken_for_one_that_the_topic_has() {
    let f = Fixture::with_items(&["dbo.items"]);
    enable(&f, "provide_transaction_metadata = true");
    f.file.set("kafka.partitions = 12");
    f.source.captured();
    f.source.back_up();
    f.run("source --once");
    (10..40).for_each(|id| f.source.execute(&format!("INSERT items VALUES ({id}, 'x'); DELETE items WHERE id = {id}")));
    f.run("source --once");
    f.source.restore();
    f.run("source --once").says(&["restored"]);
    (10..50).for_each(|id| f.source.execute(&format!("INSERT items VALUES ({id}, 'y')")));
    f.run("source --once");
    assert_consumer_is_right(&f, "dbo.items");
    let ends =
        read(&f, &format!("{}.transaction", super::prefix(&f))).into_iter().filter(|(_, it)| it["status"] == "END");
    assert_eq!(ends.count(), 100);
}

#[test]
fn a_deleted_topic_is_filled_again() {
    let f = Fixture::with_items(&["dbo.items"]);
    enable(&f, "");
    f.run("source --once");
    f.kafka.delete_topic(&topic(&f, "dbo.items"));
    f.run("source --once").says(&["has been deleted"]);
    assert_eq!(briefs(&f, "dbo.items"), ["r 1|a", "r 2|b"]);
}

#[test]
fn keys_of_an_earlier_form_are_deleted_before_their_rows_come_again() {
    let f = Fixture::new();
    enable(&f, "");
    f.file.set("kafka.partitions = 1");
    f.source.create("dbo.prices", "id decimal(4,1) PRIMARY KEY");
    f.source.execute("INSERT prices VALUES (1.5)");
    f.run("source --once");
    f.file.set("debezium.decimal_handling_mode = 'string'");
    f.run("source --once").says(&["other keys"]);
    let records = read(&f, &topic(&f, "dbo.prices"));
    let briefs: Vec<String> = records.iter().map(|(key, it)| format!("{} {}", it["op"], key["id"])).collect();
    assert_eq!(briefs, [r#""r" "Dw==""#, r#""d" "Dw==""#, r#"null "Dw==""#, r#""r" "1.5""#]);
}
