//! `pause` and `resume`, and patterns in the commands that take a table.

use crate::{
    databases::tenants::Tenants,
    harness::{Fixture, Query, assert_holds, get, wait_until},
    modes::support::{CAPTURED, EVERY_MODE, assert_all_same, each, items, live, loads},
};

#[test]
fn a_paused_table_stays_so_across_restarts_in_every_mode_and_goes_on_without_a_reload() {
    let f = items(&EVERY_MODE);
    f.run("run --once");
    f.run("pause dbo.*");
    each(&f, &EVERY_MODE, "INSERT $t (id, v) VALUES (3, 'c')");
    f.fails("run --once", 1).says(&["dbo.captured is paused", "\n    tailrace resume dbo.captured\n"]);
    for table in EVERY_MODE {
        assert_eq!(live(&f, table, "id"), ["1", "2"], "{table}");
    }
    let status = f.run("status").stdout;
    assert_holds(status.lines().find(|line| line.contains(CAPTURED)).unwrap(), &["paused", "(cdc)"]);

    f.run("resume *");
    f.run("run --once");
    assert_all_same(&f, &EVERY_MODE);
    assert_eq!(loads(&f, CAPTURED), 1);
}

#[test]
fn a_running_source_pauses_one_table_while_the_others_go_on_and_stays_healthy() {
    let f = Fixture::with_items(&["dbo.item", "dbo.other"]);
    let health = format!("{}/healthz", f.listen());
    let mut service = f.start("run");
    f.wait_until_same("dbo.item");
    f.run("pause dbo.item");
    service.wait_for_log("dbo.item is paused");
    f.source.execute("INSERT item VALUES (3, 'c'); INSERT other VALUES (3, 'c')");
    f.wait_until_same("dbo.other");
    assert_eq!(f.briefs("dbo.item"), ["r 1|a", "r 2|b"]);
    wait_until("it is healthy", || get(&health).unwrap().0 == 200);
    f.fails("wait", 1).says(&["paused"]);
    f.run("resume dbo.item");
    f.wait_until_same("dbo.item");
    service.stop();
}

#[test]
fn one_database_of_many_is_paused() {
    let t = Tenants::with_items(Fixture::new(), 2);
    t.f.run("run --once");
    t.f.run(&format!("pause dbo.item --database {}", t.name(0)));
    t.execute_everywhere("INSERT item VALUES (3, 'c')");
    t.f.fails("run --once", 1).says(&["paused"]);
    assert_eq!([0, 1].map(|index| t.loaded(&t.name(index), "dbo.item", "id").unwrap().len()), [2, 3]);
    t.f.run("resume dbo.item");
    t.f.run("run --once");
    t.assert_same("dbo.item");
}

#[test]
fn snapshot_tail_and_replay_take_patterns() {
    let tables = ["dbo.sales_a", "dbo.sales_b", "dbo.other"];
    let f = Fixture::with_items(&tables);
    f.run("run --once");
    assert_eq!(f.run("tail dbo.sales* --from beginning --once").stdout.lines().count(), 4);
    tables.iter().for_each(|table| f.target.execute(&format!("DELETE FROM {table}")));
    f.run("replay dbo.sales* --from beginning");
    assert_eq!(tables.map(|table| live(&f, table, "id").len()), [2, 2, 0]);
    f.fails("replay dbo.sales* --from beginning --into dbo.copy", 2).says(&["--into"]);
    f.run("snapshot dbo.sales*");
    f.run("source --once");
    assert_eq!(tables.map(|table| loads(&f, table)), [2, 2, 1]);
    f.fails("pause dbo.sold*", 1).says(&["dbo.sold*"]);
}
