//! `[debezium]` together with other settings.

use super::{briefs, enable, prefix, read, topic};
use crate::{
    databases::tenants::Tenants,
    harness::{Fixture, Query, assert_holds, wait_until},
};

#[test]
fn settings_that_cannot_work_together_are_refused_with_the_reason() {
    let f = Fixture::new();
    enable(&f, "");
    let (good, name) = (f.file.text(), format!("debezium.topic_prefix = '{}'", f.name));
    for (change, reason) in [
        (name.as_str(), "Choose another `name`"),
        ("debezium.own_events = false", "the sink loads"),
        ("source.time_precision = 'micros'", "would cut digits"),
        ("debezium.flatten.add_fields = 'source.tabel'", "Did you mean `table`"),
        (
            "debezium.provide_transaction_metadata = true\ntables = [{ name = 'a.b', where = 'x = 1' }]",
            "counts would be wrong",
        ),
    ] {
        f.file.write(&good);
        f.file.set(change);
        f.fails("source --once", 2).says(&[reason]);
    }
    f.file.write(&good);
    f.file.set("debezium.format = 'avro'");
    f.file.remove("registry");
    f.fails("source --once", 2).says(&["Add [registry]"]);
}

#[test]
fn check_and_the_source_name_the_tables_that_the_format_cannot_serve() {
    let f = Fixture::with_items(&["dbo.items"]);
    enable(&f, "");
    f.source.create("dbo.heap", "id int, v int");
    f.source.execute("INSERT heap VALUES (1, 1); CREATE TABLE loose (id int); INSERT loose VALUES (1)");
    f.file.table("dbo.loose", "mode = 'full_refresh'");
    f.kafka.create_topic(&topic(&f, "dbo.heap"), 1, &[("cleanup.policy", "compact")]);
    for command in ["check", "source --once"] {
        let ended = f.fails(command, 1);
        let parts = ["dbo.loose", "cannot say which row has gone", &topic(&f, "dbo.heap"), "compacted"];
        assert_holds(&(ended.stdout + &ended.stderr), &parts);
    }
    assert_eq!(briefs(&f, "dbo.items"), ["r 1|a", "r 2|b"]);
}

#[test]
fn a_new_column_is_announced_and_arrives_with_its_values() {
    let f = Fixture::with_items(&["dbo.items"]);
    enable(&f, "");
    f.file.set("source.manage_capture_instances = true");
    f.run("source --once");
    f.source.execute("ALTER TABLE items ADD size int NOT NULL DEFAULT 7");
    let source = f.start("source");
    let sizes = || read(&f, &topic(&f, "dbo.items")).iter().filter(|(_, it)| it["after"]["size"] == 7).count();
    wait_until("the new column", || sizes() == 2);
    source.stop();
    let brief = |change: &serde_json::Value| {
        format!("{} {}", change["type"], change["table"]["columns"].as_array().unwrap().len())
    };
    let changes: Vec<String> = read(&f, &prefix(&f)).iter().map(|(_, it)| brief(&it["tableChanges"][0])).collect();
    assert_eq!(changes, [r#""CREATE" 2"#, r#""ALTER" 3"#]);
}

#[test]
fn each_of_many_databases_has_topics_of_its_own_and_destroy_leaves_them() {
    let tenants = Tenants::new(Fixture::new(), 2, |source| source.create_items("dbo.items"));
    let f = &tenants.f;
    enable(f, "");
    f.run("run --once");
    tenants.source(1).execute("DELETE items WHERE id = 1");
    tenants.source(1).lose_changes("dbo.items");
    tenants.execute_everywhere("INSERT items VALUES (3, 'c')");
    f.run("run --once");
    tenants.assert_same("dbo.items");
    f.run("destroy --yes");
    let ops = |index| {
        let records = read(f, &format!("{}.{}.dbo.items", prefix(f), tenants.name(index)));
        let mut ops: Vec<String> =
            records.iter().map(|(key, it)| format!("{}{}", key["id"], it["op"].as_str().unwrap_or("-"))).collect();
        ops.sort();
        ops.join(" ")
    };
    assert_eq!([ops(0), ops(1)], ["1r 2r 3c", "1- 1d 1r 2r 2r 3r"]);
}

#[test]
fn consumers_get_added_columns_and_the_names_of_the_source() {
    let f = Fixture::with_items(&["dbo.items"]);
    enable(&f, "");
    f.file.table("dbo.items", "add_columns = { twice = 'id * 2' }\nrename = { v = 'label' }");
    f.run("run --once");
    f.source.execute("INSERT items VALUES (7, 'new')");
    f.run("run --once");
    let records = read(&f, &topic(&f, "dbo.items"));
    let (_, inserted) = records.iter().find(|(key, _)| key["id"] == 7).unwrap();
    assert_eq!(inserted["after"], serde_json::json!({ "id": 7, "v": "new", "twice": 14 }));
    f.run("verify");
}
