//! `tailrace init --from-debezium FILE`.

use serde_json::{Value as Json, json};

use super::{briefs, prefix};
use crate::harness::{Finished, Fixture, Query, assert_holds};

fn init(f: &Fixture, more: Json) -> Finished {
    let stack = &f.stack;
    let mut config = json!({
        "connector.class": "io.debezium.connector.sqlserver.SqlServerConnector",
        "topic.prefix": prefix(f),
        "database.hostname": stack.mssql_host,
        "database.port": stack.mssql_port,
        "database.user": stack.mssql_user,
        "database.password": "${file:/secrets.properties:password}",
        "database.names": f.name,
        "schema.history.internal.kafka.bootstrap.servers": stack.kafka_brokers,
    });
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    std::fs::write(f.directory.join("connector.json"), json!({"name": "shop", "config": config}).to_string()).unwrap();
    f.start(&format!("init --force --from-debezium connector.json --ca-file {}", stack.mssql_ca_file)).wait()
}

#[test]
fn lists_are_converted_and_all_that_is_left_is_named_without_its_value() {
    let f = Fixture::with_items(&["dbo.items", "dbo.items_old", "dbo.other"]);
    f.source.create("dbo.people", "id int PRIMARY KEY, ssn char(9), card char(9), note text");
    f.source.execute("CREATE TABLE items_scratch (id int)");
    let settings = json!({
        "table.include.list": "DBO\\.items.*, dbo.people",
        "table.exclude.list": ".*_old",
        "column.exclude.list": ".*\\.note",
        "column.mask.hash.SHA-256.with.salt.pepper": "dbo.people.ssn",
        "column.mask.with.4.chars": "dbo.people.card",
        "skipped.operations": "u",
        "time.precision.mode": "sundial",
        "producer.override.sasl.jaas.config": "hunter2",
        "max.batch.size": 100,
        "transforms": "route",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": "(.*)",
    });
    let named = [
        "skipped.operations",
        "time.precision.mode",
        "transforms.route.regex",
        "`route`",
        "RegexRouter",
        "sasl.jaas.config",
    ];
    let report = init(&f, settings).exits(0).stdout;
    assert_holds(&report, &["2 tables", "Not needed: max.batch.size"]);
    for text in [report, f.file.text()] {
        assert_holds(&text, &named);
        assert!(!text.contains("hunter2") && !text.contains("pepper"), "{text}");
    }
    assert_holds(&f.file.text(), &[r#"exclude_columns = ["note", "ssn", "card"]"#]);
    assert!(!f.file.text().contains("[registry]"));
    f.run("source --once");
    assert_eq!(briefs(&f, "dbo.items"), ["r 1|a", "r 2|b"]);
}

#[test]
fn what_cannot_be_converted_safely_is_refused() {
    let f = Fixture::with_items(&["dbo.items"]);
    let before = f.file.text();
    for (settings, reason) in [
        (json!({"connector.class": "io.debezium.connector.mysql.MySqlConnector"}), "SQL Server connector"),
        (json!({"topic.prefix": null}), "no `topic.prefix`"),
        (json!({"column.exclude.list": "${env:HIDDEN}"}), "config provider"),
        (json!({"table.include.list": "dbo.(?!x).*"}), "`table.include.list`"),
    ] {
        init(&f, settings).exits(2).says(&[reason]);
    }
    assert_eq!(f.file.text(), before);
}
