//! Values that Debezium would bend or drop.

use super::{enable, read, topic};
use crate::harness::{Fixture, Query};

/// Runs with `settings`, expects a stop that names `remedy`, and returns the value once the file has `mended`.
fn stops_until(column: &str, value: &str, settings: &str, remedy: &str, mended: &str) -> String {
    let f = Fixture::new();
    enable(&f, settings);
    f.source.create("dbo.t", &format!("id int PRIMARY KEY, v {column}"));
    f.run("source --once");
    f.source.execute(&format!("INSERT t VALUES (1, NULL); INSERT t VALUES (2, {value})"));
    f.fails("source --once", 1).says(&["the row with id = 2", "column `v`", remedy]);
    assert_eq!(read(&f, &topic(&f, "dbo.t")).len(), 1);
    f.file.set(&format!("debezium.{mended}"));
    f.run("source --once");
    let records = read(&f, &topic(&f, "dbo.t"));
    assert_eq!(records.len(), 2);
    records.iter().find(|(key, _)| key["id"] == 2).unwrap().1["after"]["v"].to_string()
}

#[test]
fn a_time_that_its_unit_cannot_hold_stops_the_table_with_the_setting_that_can() {
    let (last, text) = ("'9999-12-31T23:59:59.9999999'", "time_precision_mode = \"isostring\"");
    assert_eq!(stops_until("datetime2", last, "", text, text), r#""9999-12-31T23:59:59.9999999Z""#);
    let write = "on_lossy_value = \"write\"";
    assert_eq!(stops_until("time(4)", "'00:00:01.0005'", "time_precision_mode = 'connect'", write, write), "1000");
}

#[test]
fn so_do_a_decimal_that_no_double_stands_for_and_a_variant() {
    let (double, precise) = ("decimal_handling_mode = 'double'", "decimal_handling_mode = \"precise\"");
    let settings = format!("{double}; decimal_format = 'numeric'");
    assert_eq!(stops_until("decimal(20,0)", "9007199254740993", &settings, precise, precise), "9007199254740993");
    let as_string = "sql_variant_as_string = true";
    assert_eq!(stops_until("sql_variant", "7", "", as_string, as_string), r#""7""#);
}

#[test]
fn withheld_columns_and_rows_stay_out() {
    let f = Fixture::new();
    enable(&f, "");
    f.file.set("source.hash_key = 'k'");
    f.source.create("dbo.t", "id int PRIMARY KEY, secret varchar(9) DEFAULT 'hunter2', mail varchar(9), land char(2)");
    f.file.table("dbo.t", "exclude_columns = 'secret'\nhash_columns = 'mail'\nwhere = \"land = 'se'\"");
    f.run("source --once");
    f.source
        .execute("INSERT t VALUES (1, 'hunter2', 'a@b', 'se'), (2, 'hunter2', 'c@d', 'no'); UPDATE t SET id = id + 10");
    f.run("source --once");
    let records = [topic(&f, "dbo.t"), super::prefix(&f)].map(|topic| f.kafka.records(&topic));
    assert_eq!((records[0].len(), records[1].len()), (4, 1));
    for record in records.iter().flatten() {
        let text = String::from_utf8_lossy(&record.value);
        assert!(["secret", "hunter2", "a@b", "\"no\""].iter().all(|hidden| !text.contains(hidden)), "{text}");
    }
}

#[test]
fn values_that_their_fields_hold_exactly_stop_nothing() {
    let f = Fixture::new();
    enable(&f, "decimal_handling_mode = 'double'");
    f.source.create("dbo.t", "id int PRIMARY KEY, a datetime, b datetime2, c money, d decimal(9,0), e sql_variant");
    f.source.execute("INSERT t VALUES (1, '1970-01-01T00:00:00.007', '1969-12-31T23:59:59.9999999', 0.1, 100, NULL)");
    f.run("source --once");
    let after = read(&f, &topic(&f, "dbo.t"))[0].1["after"].to_string();
    assert_eq!(after, r#"{"id":1,"a":7,"b":-100,"c":0.1,"d":100.0}"#);
}
