//! Databases that appear, go offline, are closed to the login, and are dropped, while the others go on.

use super::tenants::Tenants;
use crate::harness::{Fixture, Query, Source, assert_holds, get, wait_until};

#[test]
fn a_new_database_is_picked_up_and_wait_covers_it() {
    let mut t = Tenants::with_items(Fixture::new(), 1);
    let service = t.f.start("run");
    t.f.run("wait");
    t.assert_same("dbo.item");
    t.add().create_items("dbo.item");
    t.source(1).create_items("dbo.extra");
    t.f.run("wait");
    t.assert_same("dbo.item");
    assert_eq!(t.loaded(&t.name(1), "dbo.extra", "id").unwrap(), ["1", "2"]);
    assert_eq!(t.snapshot_rows("dbo.item"), [2, 2]);

    // So is one that has been dropped and is created again, although its tables swap their object ids.
    let (name, _) = t.all.pop().unwrap();
    t.wait_for_state(1, "dropped");
    let again = Source::new(&t.f.stack, &name, "");
    again.create_items("dbo.extra");
    again.create("dbo.item", "id int PRIMARY KEY, v varchar(9)");
    again.insert("dbo.item", ["7, 'again'"]);
    t.all.push((name, again));
    t.f.run("wait --timeout 1m");
    t.assert_same("dbo.item");
    service.stop();
}

#[test]
fn one_that_is_offline_or_restoring_holds_up_no_other_and_resumes() {
    let t = Tenants::with_items(Fixture::new(), 3);
    let (url, [offline, restoring]) = (t.f.listen(), [t.name(1), t.name(2)]);
    let service = t.f.start("run");
    t.f.run("wait");
    t.source(2).back_up();
    t.source(1).execute(&format!(
        "UPDATE dbo.item SET v = 'x'; USE master; ALTER DATABASE {offline} SET OFFLINE WITH ROLLBACK IMMEDIATE"
    ));
    t.source(2).execute(&format!(
        "USE master; ALTER DATABASE {restoring} SET SINGLE_USER WITH ROLLBACK IMMEDIATE; \
         RESTORE DATABASE {restoring} FROM DISK = N'{restoring}.bak' WITH REPLACE, NORECOVERY"
    ));
    t.source(0).execute("DELETE dbo.item WHERE id = 1");
    t.f.run(&format!("wait --database {}", t.name(0)));
    assert_eq!(t.loaded(&t.name(0), "dbo.item", "id").unwrap(), ["2"]);

    let problems = [format!("{offline}: the database is offline"), format!("{restoring}: the database is restoring")];
    wait_until("`status` names both", || problems.iter().all(|it| t.f.run("status").stdout.contains(it)));
    let status = t.f.run("status").stdout;
    assert_holds(&status, &["Databases: 2 retrying, 1 streaming"]);
    assert!(status.find(&offline) < status.find(&t.name(0)), "{status}");
    t.f.fails("wait --timeout 3s", 1).says(&[&problems[0]]);
    t.f.fails("verify", 1).says(&[&problems[0]]);
    let metrics = get(&format!("{url}/metrics")).unwrap().1;
    assert_holds(&metrics, &[r#"tailrace_source_databases{state="retrying"} 2"#]);
    assert!(!metrics.contains(&t.name(0)), "a series names a database");

    t.source(1).execute(&format!("ALTER DATABASE {offline} SET ONLINE; USE {offline}"));
    t.source(2).execute(&format!(
        "RESTORE DATABASE {restoring} WITH RECOVERY, KEEP_CDC; \
         ALTER DATABASE {restoring} SET MULTI_USER; USE {restoring}"
    ));
    t.wait_until_same("dbo.item");
    assert_eq!(t.snapshot_rows("dbo.item")[..2], [2, 2]);
    service.stop();
}

#[test]
fn the_script_opens_a_database_that_is_closed_to_the_login() {
    let t = Tenants::new(Fixture::new(), 2, |source| {
        source.execute("CREATE TABLE dbo.item (id int PRIMARY KEY); INSERT dbo.item VALUES (1)")
    });
    t.f.limit_rights(crate::harness::Access::ChangeFunction, &[]);
    let run_script = |arguments: &str| {
        let (script, session) = (t.f.fails(arguments, 1).stdout, t.f.source.connect_as_product());
        script.split("\nGO").filter(|batch| !batch.trim().is_empty()).for_each(|batch| session.execute(batch));
    };
    assert_holds(&t.f.fails("check", 1).stdout, &["is closed to this login"]);
    run_script(&format!("check --sql --database {}", t.name(0)));
    t.f.run(&format!("check --database {}", t.name(0)));

    let service = t.f.start("run");
    t.wait_for_rows(0, "dbo.item", "id", &["1"]);
    assert_holds(t.wait_for_state(1, "retrying")["detail"].as_str().unwrap(), &["is closed to this login"]);
    run_script("check --sql");
    t.wait_until_same("dbo.item");
    assert_holds(&t.f.run("check").stdout, &["ok       dbo.item: cdc"]);
    service.stop();
}

fn dropping_keeps_the_rows_until_destroy(f: Fixture) {
    let mut t = Tenants::with_items(f, 2);
    let (service, name) = (t.f.start("run"), t.name(1));
    t.f.run("wait");
    t.all.pop();
    assert_holds(t.wait_for_state(1, "dropped")["detail"].as_str().unwrap(), &[&format!("destroy --database {name}")]);
    t.source(0).execute("UPDATE dbo.item SET v = 'x'");
    t.f.run("wait");
    t.assert_same("dbo.item");
    assert_holds(&t.f.run(&format!("destroy --database {name}")).stdout, &["Nothing was removed"]);
    t.f.run("verify");
    let rows_of_it = || t.f.target.value(&format!("SELECT COUNT(*) FROM dbo.item WHERE _TR_DATABASE = '{name}'"));
    assert_eq!(rows_of_it(), "2");

    t.f.run(&format!("destroy --database {name} --yes"));
    t.f.run("wait");
    assert_eq!(rows_of_it(), "0");
    assert_eq!(t.f.target.rows("SELECT SOURCE_DATABASE FROM TAILRACE.PROGRESS"), [t.name(0)]);
    service.stop();
    t.f.run("replay dbo.item --from beginning");
    assert_eq!(rows_of_it(), "0");
    t.f.run("run --once");
    t.assert_same("dbo.item");
    t.f.fails(&format!("destroy --database {name}"), 1).says(&["the pipeline has no database"]);

    assert_holds(&t.f.run("destroy --yes").stdout, &[&format!("USE [{}]", t.name(0))]);
    assert_eq!(t.f.kafka.topics(), []);
}

#[test]
fn dropping_keeps_the_rows_until_destroy_in_snowflake() {
    dropping_keeps_the_rows_until_destroy(Fixture::new());
}

#[test]
fn dropping_keeps_the_rows_until_destroy_in_sql_server() {
    dropping_keeps_the_rows_until_destroy(Fixture::new().into_sql_server());
}

#[test]
fn a_snapshot_that_is_stuck_delays_no_other_database() {
    let mut t = Tenants::with_items(Fixture::new(), 1);
    t.add().create_items("dbo.item");
    let open = t.source(1).connect();
    open.execute("BEGIN TRANSACTION; UPDATE dbo.item SET v = 'held'");
    let service = t.f.start("run");
    t.wait_for_rows(0, "dbo.item", "v", &["a", "b"]);
    t.source(0).execute("UPDATE dbo.item SET v = 'x'");
    t.f.run(&format!("wait --database {}", t.name(0)));
    assert_eq!(t.loaded(&t.name(0), "dbo.item", "v").unwrap(), ["x", "x"]);
    assert_eq!(t.snapshot_rows("dbo.item"), [2, 0]);
    open.execute("COMMIT");
    t.f.run("wait");
    t.assert_same("dbo.item");
    service.stop();
}

#[test]
fn a_removed_database_that_still_matches_is_read_anew() {
    let t = Tenants::new(Fixture::new(), 2, |source| {
        source.execute(
            "CREATE TABLE dbo.item (id int PRIMARY KEY, stamp rowversion); INSERT dbo.item (id) VALUES (1), (2)",
        );
    });
    t.f.file.table("*", "mode = 'watermark'\nwatermark = 'stamp'");
    t.f.run("run --once");
    t.source(1).execute("DELETE dbo.item WHERE id = 1");
    t.f.run(&format!("destroy --yes --database {}", t.name(1)));
    t.f.run("run --once");
    t.assert_same("dbo.item");
    assert_eq!(t.snapshot_rows("dbo.item"), [2, 3]);
    t.execute_everywhere("DELETE dbo.item WHERE id = 2");
    t.f.run("run --once");
    t.assert_same("dbo.item");

    t.f.run("destroy --yes dbo.item");
    let of_table = |(topic, _): &(String, usize)| topic.contains("item");
    assert_eq!(t.f.kafka.topics().into_iter().find(of_table), None);
    t.f.target.execute("DROP TABLE DBO.ITEM");
    t.f.run("run --once");
    t.assert_same("dbo.item");
}
