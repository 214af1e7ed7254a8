//! Views and custom queries as sources.

use super::support::*;
use crate::harness::{Access, Fixture, Query, assert_holds};

const JOINED: &str = "SELECT o.id, c.name AS [Customer Name], o.price * 2 AS doubled, 'eu' AS region, o.rv \
                      FROM orders AS o JOIN customers AS c ON c.id = o.customer";

fn shop() -> Fixture {
    let f = Fixture::new();
    f.source.execute(
        "CREATE TABLE customers (id int PRIMARY KEY, name nvarchar(9)); INSERT customers VALUES (1, N'Ünal'); \
         CREATE TABLE orders (id int PRIMARY KEY, customer int, price decimal(9,2), rv rowversion); \
         INSERT orders (id, customer, price) VALUES (1, 1, 1.25), (2, 1, NULL)",
    );
    f.file.set("tables = []");
    f
}

#[test]
fn joins_expressions_and_constants_follow_by_watermark_and_by_refresh() {
    let f = shop();
    f.source.execute(&format!("CREATE VIEW dbo.joined AS {JOINED}"));
    f.file.table("dbo.joined", "watermark = 'rv'\nkey = ['id']");
    f.file.table("reports.marked", &format!("query = \"{JOINED};\"\nwatermark = 'rv'\nkey = ['id']"));
    f.file.table("reports.refreshed", &format!("query = \"{JOINED} -- a remark\"\n{FULL_REFRESH}"));
    f.limit_rights(Access::ChangeFunction, &["dbo.joined", "dbo.orders", "dbo.customers"]);
    f.run("source --once");
    f.source
        .execute("UPDATE orders SET price = 2 WHERE id = 2; INSERT orders (id, customer, price) VALUES (3, 1, 0.01)");
    f.run("run --once");
    for table in ["dbo.joined", "reports.marked", "reports.refreshed"] {
        let rows = live(&f, table, "id, \"CUSTOMER NAME\", doubled, region");
        assert_eq!(rows, ["1|Ünal|2.50|eu", "2|Ünal|4.00|eu", "3|Ünal|0.02|eu"], "{table}");
    }
    assert_eq!(streamed(&f, "reports.marked", |event| event["after"]["id"].to_string()), ["2", "3"]);
}

#[test]
fn splitting_on_a_column_with_ties_and_nulls_reads_each_row_once() {
    let f = shop();
    f.source.execute("INSERT orders (id, customer) SELECT value, NULLIF(value % 7, 0) FROM GENERATE_SERIES(3, 60)");
    f.file.set("source.max_rows_per_query = 4");
    let options = format!("{FULL_REFRESH}\nquery = 'SELECT id, customer FROM orders'\nsplit_by = 'customer'");
    f.file.table("dbo.keyless", &options);
    f.file.table("dbo.keyed", &format!("{options}\nkey = ['id']"));
    f.run("source --once");
    for table in ["dbo.keyless", "dbo.keyed"] {
        let mut ids: Vec<i64> = f.events(table).iter().map(|event| event["after"]["id"].as_i64().unwrap()).collect();
        ids.sort();
        assert_eq!(ids, (1..=60).collect::<Vec<_>>(), "{table}");
    }
}

#[test]
fn a_pattern_takes_views_only_in_a_mode_that_can_read_them() {
    let f = items(&[TRACKED]);
    for view in ["left_out", "taken"] {
        f.source.execute(&format!("CREATE VIEW dbo.{view} AS SELECT id FROM tracked"));
    }
    f.file.table("dbo.tak*", FULL_REFRESH);
    f.run("source --once").never_says("left_out");
    assert_eq!(["dbo.taken", "dbo.left_out"].map(|view| f.events(view).len()), [2, 0]);
}

#[test]
fn a_query_that_cannot_be_read_is_refused_and_never_run() {
    let f = shop();
    let cases = [
        ("dbo.misspelt", "SELECT absent FROM orders", "absent"),
        ("dbo.unnamed", "SELECT id, price * 2 FROM orders", "name"),
        ("dbo.doubled", "SELECT id, customer AS id FROM orders", "id"),
        ("dbo.writes", "DELETE orders", "query"),
        ("dbo.trails", "SELECT id FROM orders; DELETE orders", "query"),
    ];
    cases.iter().for_each(|(table, query, _)| f.file.table(table, &format!("{FULL_REFRESH}\nquery = '{query}'")));
    let log = f.fails("source --once", 1).stderr;
    for (table, _, word) in cases {
        assert_holds(&about(&log, table), &[word]);
        assert!(f.events(table).is_empty());
    }
    assert_eq!(f.source.value("SELECT COUNT(*) FROM orders"), "2");
}
