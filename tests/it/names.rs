//! Every name that SQL Server allows works in T-SQL, Kafka, Avro and Snowflake.

use std::collections::HashSet;

use crate::harness::{Access, Fixture, Query, quoted};

fn is_suffixed(name: &str, stem: &str) -> bool {
    name.strip_prefix(stem).is_some_and(|suffix| suffix.len() == 8 && suffix.chars().all(|c| c.is_ascii_hexdigit()))
}

#[test]
fn any_table_name_gets_a_topic_and_a_target_of_its_own() {
    let f = Fixture::new();
    f.source.execute("CREATE SCHEMA [Odd one]");
    let tables = [
        "dbo.North Co$Stock Entry$1a-2b",
        "dbo.a$b",
        "dbo.a#b",
        "dbo.a_b",
        "dbo.a.b",
        r#"Odd one.x]'"\;--"#,
        "dbo.größe表",
    ];
    for (id, table) in tables.iter().enumerate() {
        f.source.create(table, "id int PRIMARY KEY");
        f.source.insert(table, [id]);
    }
    // The function's name is made from the table's too.
    f.limit_rights(Access::ChangeFunction, &tables);
    f.run("source --once");
    tables.iter().for_each(|table| f.source.execute(&format!("UPDATE {} SET id = id + 10", quoted(table))));
    f.run("run --once");

    tables.iter().for_each(|table| f.assert_same(table));
    let topics = tables.map(|table| f.control(table)[0]["topic"].as_str().unwrap().to_owned());
    assert_eq!(topics.iter().collect::<HashSet<_>>().len(), tables.len());
    assert!(is_suffixed(&topics[1], &f.topic("dbo.a_b-")), "{}", topics[1]);
    assert_eq!(topics[3], f.topic("dbo.a_b"));
    let tail = f.start_with("tail --from beginning --once", |command| command.arg(tables[0]));
    assert_eq!(tail.wait().exits(0).stdout.lines().count(), 3);
}

#[test]
fn columns_that_avro_or_snowflake_would_refuse_or_confuse_get_stable_names() {
    let f = Fixture::new();
    f.source.create(
        "dbo.item",
        r#"[localtime] int PRIMARY KEY, [current_date] int, [current_user] int, [a$] int, [a#] int, a_ int,
           [1 "x"]].y] int, [select] int, [_tr_seq] int, [é] int"#,
    );
    f.source.insert("dbo.item", ["1, 2, 3, 4, 5, 6, 7, 8, 9, 10"]);
    f.run("run --once");
    f.source.execute("UPDATE item SET [a#] = 50, [_tr_seq] = 90");
    f.run("run --once");

    assert_eq!(f.briefs("dbo.item")[1], "u 1|2|3|4|50|6|7|8|90|10");
    let (names, rows) = f.target.query("SELECT * FROM dbo.item");
    assert_eq!(
        names[..10],
        ["LOCALTIME_", "CURRENT_DATE_", "CURRENT_USER_", "A$", "A#", "A_", r#"1 "X"].Y"#, "SELECT", "_TR_SEQ_", "É"]
    );
    assert_eq!(
        rows.concat()[..10].iter().flatten().collect::<Vec<_>>(),
        ["1", "2", "3", "4", "50", "6", "7", "8", "90", "10"]
    );
}

#[test]
fn names_that_differ_only_in_case_stay_apart() {
    let f = Fixture::collated("Latin1_General_CS_AS");
    for (table, row) in [("dbo.ITEM", "1, 2"), ("dbo.item", "3, 4")] {
        f.source.create(table, "N int PRIMARY KEY, n int");
        f.source.insert(table, [row]);
    }
    f.run("run --once");

    let targets = f.target.tables();
    assert!(targets.len() == 2 && is_suffixed(&targets[1], "DBO.ITEM_"), "{targets:?}");
    let mut rows =
        targets.iter().map(|table| f.target.value(&format!("SELECT N, N_2 FROM {table}"))).collect::<Vec<_>>();
    rows.sort();
    assert_eq!(rows, ["1|2", "3|4"]);
}
