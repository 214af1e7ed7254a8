//! Pipelines with no schema registry.

use crate::harness::{Fixture, Query, assert_holds};

#[test]
fn every_command_works_without_a_registry_and_one_can_come_and_go() {
    let f = Fixture::with_items(&["dbo.items"]);
    f.source.create("dbo.times", "id int PRIMARY KEY, at datetime2");
    f.source.execute("INSERT times VALUES (1, '1970-01-01')");
    let with_registry = f.file.text();
    f.file.remove("registry");
    assert!(!f.run("check").stdout.contains("registry"));
    f.run("run --once");
    f.source.execute("UPDATE items SET v = 'x' WHERE id = 1");
    f.run("run --once");
    assert_holds(&f.run("tail dbo.items --from beginning --once").stdout, &[r#""v":"x""#]);

    f.file.write(&with_registry);
    f.source.execute("UPDATE items SET v = 'y'");
    f.run("run --once");
    assert_eq!(f.kafka.schema(&format!("{}-value", f.topic("dbo.items")))["name"], "Envelope");

    f.file.remove("registry");
    f.source.execute("DELETE items WHERE id = 2");
    f.run("run --once");
    f.assert_same("dbo.items");
    f.run("verify");
    f.run("destroy --yes");
    assert_eq!(f.kafka.topics(), []);
}

#[test]
fn the_script_for_a_dba_needs_only_the_source() {
    let f = Fixture::new();
    f.source.execute("CREATE TABLE plain (id int PRIMARY KEY)");
    ["name", "tables", "kafka", "registry", "sink"].into_iter().for_each(|key| f.file.remove(key));
    assert_holds(&f.start("check --sql").wait().stdout, &["sp_cdc_enable_table", "plain"]);
    f.fails("check", 2).says(&["name"]);
}
