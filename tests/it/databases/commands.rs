//! The commands that take `--database`.

use super::tenants::Tenants;
use crate::harness::{Fixture, Query, Stack, assert_holds};

#[test]
fn init_writes_databases_for_a_pattern_or_several_names() {
    let t = Tenants::with_items(Fixture::new(), 2);
    let Stack { mssql_host, mssql_port, mssql_user, mssql_ca_file, .. } = &t.f.stack;
    let init = format!(
        "init -c new.toml --force --host {mssql_host},{mssql_port} --user {mssql_user} --ca-file {mssql_ca_file}"
    );
    let written = || std::fs::read_to_string(t.f.directory.join("new.toml")).unwrap();
    assert_holds(&t.f.run(&format!("{init} --database {}_t*", t.f.name)).stdout, &["Databases that match now: 2"]);
    assert_holds(&written(), &[&format!("databases = [\"{}_t*\"]", t.f.name), "dbo.item"]);
    t.f.run(&format!("{init} --database {} --database {}", t.name(0), t.name(1)));
    assert_holds(&written(), &[&format!("databases = [\"{}\", \"{}\"]", t.name(0), t.name(1))]);
    t.f.run("check --sql -c new.toml");
    t.f.fails(&format!("{init} --database nothing_*"), 1).says(&["no database matches nothing_*"]);
}

#[test]
fn tail_prints_each_event_with_its_database() {
    let t = Tenants::with_items(Fixture::new(), 2);
    t.f.run("source --once");
    let databases = |option: &str| {
        let lines = t.f.run(&format!("tail dbo.item --from beginning --once {option}")).stdout;
        let database = |line| {
            serde_json::from_str::<serde_json::Value>(line).unwrap()["source"]["db"].as_str().unwrap().to_owned()
        };
        let mut databases: Vec<String> = lines.lines().map(database).collect();
        databases.sort();
        databases
    };
    assert_eq!(databases(""), [0, 0, 1, 1].map(|index| t.name(index)));
    assert_eq!(databases(&format!("--database {}", t.name(1).to_uppercase())), [t.name(1), t.name(1)]);
    for command in
        ["tail dbo.item", "snapshot dbo.item", "replay dbo.item --from beginning", "verify", "check", "destroy"]
    {
        t.f.fails(&format!("{command} --database {}x", t.name(1)), 1)
            .says(&["the pipeline has no database", "Did you mean"]);
    }
}

fn verify_and_replay_repair_one_database(f: Fixture) {
    let t = Tenants::with_items(f, 3);
    t.f.run("run --once");
    t.execute_everywhere("UPDATE dbo.item SET v = 'x' WHERE id = 2");
    t.f.run("run --once");
    t.f.target.execute(&format!("UPDATE dbo.item SET v = 'bent' WHERE id = 1 AND _TR_DATABASE <> '{}'", t.name(0)));
    let report = t.f.fails("verify", 4).stdout;
    assert_holds(
        &report,
        &[&format!("dbo.item in {}: DIFFERENT", t.name(1)), &format!("dbo.item in {}: equal", t.name(0))],
    );
    t.f.run(&format!("verify --database {}", t.name(0)));

    t.f.run(&format!("replay dbo.item --from beginning --database {}", t.name(1)));
    assert_eq!([1, 2].map(|index| t.loaded(&t.name(index), "dbo.item", "v").unwrap()), [["a", "x"], ["bent", "x"]]);
    t.f.run(&format!("replay dbo.item --from beginning --database {} --into dbo.one", t.name(2)));
    assert_eq!(
        t.f.target.rows("SELECT _TR_DATABASE, v FROM dbo.one ORDER BY id"),
        ["a", "x"].map(|v| format!("{}|{v}", t.name(2)))
    );

    let service = t.f.start("run");
    assert_holds(&t.f.run(&format!("verify --repair --database {}", t.name(2))).stdout, &["(repaired)"]);
    t.assert_same("dbo.item");
    assert_eq!(t.snapshot_rows("dbo.item"), [2, 2, 3]);
    t.f.fails("wait --database nothing", 1).says(&["the pipeline has no database nothing"]);
    service.stop();
}

#[test]
fn verify_and_replay_repair_one_database_in_snowflake() {
    verify_and_replay_repair_one_database(Fixture::new());
}

#[test]
fn verify_and_replay_repair_one_database_in_sql_server() {
    verify_and_replay_repair_one_database(Fixture::new().into_sql_server());
}
