//! Each database has its own cut, and its events wait for that alone.

use super::tenants::Tenants;
use crate::harness::{Fixture, Query};

/// One database's group is held up by a stopped table, while its other table publishes more than the sink keeps.
fn events_that_wait_are_read_again(f: Fixture) {
    let t = Tenants::new(f, 2, |source| {
        source.create("dbo.orders", "id int PRIMARY KEY, note varchar(max)");
        source.create("dbo.lines", "id int PRIMARY KEY, note nvarchar(9)");
    });
    t.f.file.set("kafka.partitions = 2");
    t.f.file.table("*", "group = 'sales'");
    t.f.run("run --once");
    let order = |index: usize, id: usize, note: &str| {
        t.source(index).execute(&format!(
            "BEGIN TRANSACTION; INSERT dbo.orders VALUES ({id}, REPLICATE(CAST('x' AS varchar(max)), 200000)); \
             INSERT dbo.lines VALUES ({id}, {note}); COMMIT"
        ));
    };
    let counts = |index| ["dbo.orders", "dbo.lines"].map(|table| t.loaded(&t.name(index), table, "id").unwrap().len());

    // Half a surrogate pair stops `lines` in the first database.
    order(0, 0, "CAST(0x00D8 AS nvarchar(9))");
    for id in 1..=20 {
        (0..2).for_each(|index| order(index, id, "N'a'"));
        if id % 10 == 0 {
            t.f.fails("run --once", 1).says(&[&t.name(0), "dbo.lines"]);
            assert_eq!([0, 1].map(counts), [[0, 0], [id, id]]);
        }
    }

    t.f.file.table("dbo.lines", "invalid_text = 'replace'");
    t.f.run("run --once");
    assert_eq!([0, 1].map(counts), [[21, 21], [20, 20]]);
    t.assert_same("dbo.orders");
    assert_eq!(t.snapshot_rows("dbo.orders"), [0, 0]);
}

#[test]
fn events_that_wait_are_read_again_into_snowflake() {
    events_that_wait_are_read_again(Fixture::new());
}

#[test]
fn events_that_wait_are_read_again_into_sql_server() {
    events_that_wait_are_read_again(Fixture::new().into_sql_server());
}

#[test]
fn a_stopped_capture_job_holds_back_only_its_database() {
    let t = Tenants::with_items(Fixture::new(), 2);
    let service = t.f.start("run");
    t.f.run("wait");
    t.source(0).execute("EXEC sys.sp_cdc_stop_job");
    t.execute_everywhere("UPDATE dbo.item SET v = 'x'");
    t.f.run(&format!("wait --database {}", t.name(1)));
    t.f.fails("wait --timeout 2s", 1);
    assert_eq!([0, 1].map(|index| t.loaded(&t.name(index), "dbo.item", "v").unwrap()), [["a", "b"], ["x", "x"]]);
    let progress = "SELECT SOURCE_DATABASE FROM TAILRACE.PROGRESS ORDER BY COMPLETE_THROUGH DESC";
    assert_eq!(t.f.target.rows(progress), [t.name(1), t.name(0)]);
    t.source(0).execute("EXEC sys.sp_cdc_start_job");
    t.f.run("wait");
    t.assert_same("dbo.item");
    service.stop();
}

#[test]
fn foreign_keys_hold_in_each_database_until_it_is_removed() {
    let t = Tenants::new(Fixture::new().into_sql_server(), 2, |source| {
        source.create_items("dbo.orders");
        source.create("dbo.lines", "id int PRIMARY KEY, order_id int");
        source.insert("dbo.lines", ["1, 1", "2, 2"]);
    });
    t.f.file.table("*", "deletes = 'remove'");
    t.f.run("run --once");
    t.f.target.execute("CREATE UNIQUE INDEX own ON orders (_TR_DATABASE, id)");
    t.f.target
        .execute("ALTER TABLE lines ADD FOREIGN KEY (_TR_DATABASE, order_id) REFERENCES orders (_TR_DATABASE, id)");
    t.source(0).execute("BEGIN TRANSACTION; DELETE dbo.lines WHERE id = 1; DELETE dbo.orders WHERE id = 1; COMMIT");
    t.source(1).execute("BEGIN TRANSACTION; INSERT dbo.orders VALUES (3, 'c'); INSERT dbo.lines VALUES (3, 3); COMMIT");
    t.f.run("run --once");
    t.f.run("verify");

    t.f.file.set(&format!("source.databases = ['{}']", t.name(0)));
    t.f.run(&format!("destroy --yes --database {}", t.name(1)));
    t.f.run("run --once");
    assert_eq!(t.f.target.rows("SELECT _TR_DATABASE, id FROM orders"), [format!("{}|2", t.name(0))]);
}
