//! `error_allowance` for a row that cannot be published, or that the target refuses.

use serde_json::Value as Json;

use crate::{
    databases::tenants::Tenants,
    harness::{Fixture, Query, assert_holds, spell},
    modes::support::{CAPTURED, EVERY_MODE, assert_all_same, create, each, live},
};

/// Half of a surrogate pair, which UTF-8 cannot hold.
const BROKEN: &str = "NCHAR(55357)";

/// Each as the service, the table and the row, sorted.
fn dead_letters(f: &Fixture) -> Vec<String> {
    let keys = f.kafka.records(&format!("{}.dead-letters", f.name)).into_iter();
    let keys = keys.map(|record| serde_json::from_slice::<Json>(&record.key).unwrap());
    let mut letters = Vec::from_iter(keys.map(|key| ["by", "table", "row"].map(|it| spell(&key[it])).join(", ")));
    letters.sort();
    letters
}

#[test]
fn a_row_that_cannot_be_published_is_left_out_and_shown_until_it_is_mended_or_deleted_in_every_mode() {
    let f = Fixture::new();
    create(&f, &EVERY_MODE, "id int PRIMARY KEY, v nvarchar(9)");
    each(&f, &EVERY_MODE, &format!("INSERT $t (id, v) VALUES (1, 'a'), (2, {BROKEN}), (3, 'c')"));
    f.fails("run --once", 1).says(&["id = 2", "error_allowance could let it"]);
    f.file.table("*", "error_allowance = 2");
    f.fails("run --once", 4).says(&["1 row is missing or out of date", "id = 2"]);
    each(&f, &EVERY_MODE, &format!("UPDATE $t SET v = {BROKEN} WHERE id = 3; INSERT $t (id, v) VALUES (4, 'd')"));
    f.fails("run --once", 4).says(&["2 rows are missing or out of date"]);
    assert_eq!(live(&f, CAPTURED, "id, v"), ["1|a", "3|c", "4|d"]);
    assert_eq!(dead_letters(&f)[..2], ["source, dbo.captured, id = 2", "source, dbo.captured, id = 3"]);
    assert_eq!(dead_letters(&f).len(), 2 * EVERY_MODE.len());
    assert_holds(&f.fails("status --check", 1).stdout, &["degraded", "id = 3"]);

    each(&f, &EVERY_MODE, "UPDATE $t SET v = 'b' WHERE id = 2; DELETE $t WHERE id = 3");
    f.run("run --once");
    assert_all_same(&f, &EVERY_MODE);
    f.run("status --check");
}

#[test]
fn an_oversized_value_is_left_out_until_the_allowance_is_used_up() {
    let f = Fixture::new();
    let _ = f.source.try_query("EXEC sp_configure 'max text repl size', -1; RECONFIGURE");
    f.source.create("dbo.files", "id int PRIMARY KEY, body varchar(max)");
    f.file.set("kafka.max_event_mb = 1");
    f.file.table("dbo.files", "error_allowance = 1");
    f.run("run --once");
    let large = "REPLICATE(CAST('x' AS varchar(max)), 1500000)";
    f.source.insert("dbo.files", [format!("1, {large}"), "2, 'small'".to_owned()]);
    f.fails("run --once", 4).says(&["id = 1", "holds 1500000 bytes"]);
    assert_holds(&f.fails("verify", 4).stdout, &["dead letters", "id = 1"]);
    f.source.execute("UPDATE files SET body = 'mended' WHERE id = 1");
    f.run("run --once");
    f.run("verify");

    f.source.insert("dbo.files", [3, 4].map(|id| format!("{id}, {large}")));
    f.fails("run --once", 1).says(&["id = 4", "error_allowance of 1 is used up"]);
}

#[test]
fn a_row_that_the_target_refuses_arrives_when_it_or_the_target_is_mended() {
    let f = Fixture::with_items(&["dbo.item"]).into_sql_server();
    f.run("run --once");
    f.target.execute("ALTER TABLE item ADD CONSTRAINT no_x CHECK (v <> 'x')");
    f.source.execute("INSERT item VALUES (3, 'x'), (4, 'd'), (5, 'x'); UPDATE item SET v = 'z' WHERE id = 1");
    f.fails("run --once", 1).says(&["no_x"]);
    f.file.table("dbo.item", "error_allowance = 1");
    f.fails("run --once", 1).says(&["error_allowance of 1 is used up"]);
    f.file.table("dbo.item", "error_allowance = 5");
    f.fails("run --once", 4).says(&["2 rows are missing", "no_x"]);
    assert_eq!(f.target.rows("SELECT id, v FROM item ORDER BY id"), ["1|z", "2|b", "4|d"]);
    assert_eq!(dead_letters(&f), ["sink default, dbo.item, id = 3", "sink default, dbo.item, id = 5"]);
    assert_holds(&f.fails("verify", 4).stdout, &["dead letters"]);

    f.source.execute("UPDATE item SET v = 'c' WHERE id = 3");
    f.fails("run --once", 4).says(&["1 row is missing", "id = 5", "tailrace verify --repair dbo.item"]);
    f.target.execute("ALTER TABLE item DROP CONSTRAINT no_x");
    let service = f.start("run");
    f.run("verify --repair dbo.item");
    service.stop();
    f.run("run --once");
    f.assert_same("dbo.item");
}

#[test]
fn a_value_that_does_not_fit_its_column_in_snowflake_is_left_out_of_one_database_alone() {
    let t = Tenants::new(Fixture::new(), 2, |source| source.create("dbo.item", "id int PRIMARY KEY, v decimal(5,2)"));
    let f = &t.f;
    f.file.table("dbo.item", "error_allowance = 1");
    f.file.set("sink.ddl = ['DDL INCLUDE ALL EVENTACTIONS (IGNORE)']");
    t.execute_everywhere("INSERT item VALUES (1, 1), (2, 2)");
    f.run("run --once");
    t.execute_everywhere("ALTER TABLE item ALTER COLUMN v decimal(9,2)");
    t.source(0).execute("INSERT item VALUES (3, 12345.67)");
    t.source(1).execute("INSERT item VALUES (3, 3)");
    f.fails("run --once", 4).says(&["1 row is missing", "ID = 3"]);
    assert_eq!([0, 1].map(|index| t.loaded(&t.name(index), "dbo.item", "id").unwrap().len()), [2, 3]);
    t.source(0).execute("DELETE item WHERE id = 3");
    f.run("run --once");
    t.assert_same("dbo.item");
}
