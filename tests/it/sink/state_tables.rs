//! More states than TAILRACE.STATE takes, and the calls in which many tables share a statement.

use futures_util::future::join_all;
use tailrace::{
    config::{self, Needs},
    model::TableName,
    targets::{CompleteThrough, ProgressRow, SessionPool, state::Stored},
};

use crate::harness::{Fixture, Query, block_on, wait_until};

pub const CAPACITY: usize = 16;

/// The source tables `dbo.t0`, `dbo.t1` and so on, with nothing loaded.
pub fn with_many(count: usize) -> (Fixture, Vec<String>) {
    let (f, tables) = (Fixture::new(), Vec::from_iter((0..count).map(|number| format!("dbo.t{number}"))));
    f.file.set("kafka.partitions = 1");
    tables.iter().for_each(|table| f.source.create_items(table));
    (f, tables)
}

/// The target of each state in lower case, with its state table. The list is sorted.
pub fn placed(f: &Fixture) -> Vec<(String, String)> {
    let tables = f.target.rows(
        "SELECT TABLE_NAME FROM INFORMATION_SCHEMA.TABLES \
         WHERE TABLE_SCHEMA = 'TAILRACE' AND TABLE_NAME LIKE 'STATE%' AND IS_TRANSIENT = 'NO'",
    );
    let states = |table: String| {
        let targets = f.target.rows(&format!("SELECT LOWER(TARGET) FROM TAILRACE.{table}"));
        targets.into_iter().map(move |target| (target, table.clone()))
    };
    let mut all: Vec<_> = tables.into_iter().flat_map(states).collect();
    all.sort();
    all
}

/// Asserts that exactly these targets have one state each, and that no state table is overfull.
#[track_caller]
pub fn assert_spread(f: &Fixture, targets: &[String]) {
    let (placed, mut targets) = (placed(f), targets.to_vec());
    targets.sort();
    assert_eq!(Vec::from_iter(placed.iter().map(|(target, _)| target.clone())), targets);
    let count = |table: &str| placed.iter().filter(|(_, own)| own == table).count();
    assert!(count("STATE") <= CAPACITY, "{placed:?}");
    assert!(placed.iter().all(|(_, table)| table == "STATE" || count(table) <= placed.len() / 4), "{placed:?}");
}

fn change(f: &Fixture, tables: &[String], value: &str) {
    f.source.execute(&tables.iter().map(|table| format!("UPDATE {table} SET v = '{value}';")).collect::<String>());
}

fn pool(f: &Fixture) -> SessionPool {
    let path = f.directory.join("pool.toml");
    std::fs::write(&path, f.file.text().replace("${MSSQL_PASSWORD}", &f.stack.mssql_password)).unwrap();
    let pipeline = config::load(&path, Needs { source: false, sink: true, webhook: false }).unwrap();
    SessionPool::new(&pipeline.name, pipeline.sink().unwrap()).unwrap()
}

/// Loads `dbo.item`, and returns its state.
fn loaded(f: &Fixture, pool: &SessionPool) -> Stored {
    f.source.create_items("dbo.item");
    f.run("run --once");
    block_on(async { pool.lease().await?.states().await }).unwrap().pop_first().unwrap().1
}

#[test]
fn many_states_are_spread_and_each_is_found_by_loads_checks_replays_and_destroy() {
    let (f, mut tables) = with_many(CAPACITY + 6);
    f.file.table("*", "write = 'append'");
    f.run("run --once");
    assert_spread(&f, &tables);
    let (moved, table) = placed(&f).into_iter().find(|(_, table)| table != "STATE").unwrap();
    f.target.execute(&format!("CREATE TABLE PUBLIC.OLD CLONE TAILRACE.{table}"));
    change(&f, &tables, "c");
    f.run("run --once");
    f.run(&format!("replay {moved} --from beginning"));
    f.run("verify");
    f.run("check");

    f.target.execute(&format!("DELETE FROM TAILRACE.{table}"));
    f.target.execute(&format!("INSERT INTO TAILRACE.{table} SELECT * FROM PUBLIC.OLD"));
    f.fails("sink --once", 1).says(&[&format!("{moved} stopped"), &format!("its row in TAILRACE.{table} has been")]);

    f.run(&format!("destroy --yes {moved}"));
    tables.retain(|table| *table != moved);
    assert_spread(&f, &tables);
    f.run("destroy --yes");
    assert_eq!(placed(&f), []);
}

#[test]
fn a_lock_on_one_state_table_does_not_stop_the_tables_of_the_others() {
    let (f, tables) = with_many(CAPACITY + 2);
    f.run("run --once");
    let service = f.start("run");
    change(&f, &tables, "c");
    tables.iter().for_each(|table| f.wait_until_same(table));
    let (first, others): (Vec<_>, Vec<_>) = placed(&f).into_iter().partition(|(_, table)| table == "STATE");
    let (blocked, free) = (&first[0].0, Vec::from_iter(others.into_iter().map(|(target, _)| target)));
    assert_eq!(free.len(), 2);

    let pool = pool(&f);
    let mut holder = block_on(pool.lease()).unwrap();
    block_on(holder.execute("UPDATE TAILRACE.STATE SET VERSION = VERSION")).unwrap();
    change(&f, std::slice::from_ref(blocked), "d");
    let awaited = format!("{}.TAILRACE.STATE", f.name.to_uppercase());
    wait_until("a load waits for the lock", || {
        let is_waiter = |lock: &String| lock.replace('"', "").contains(&awaited) && lock.contains("WAITING");
        f.target.rows("SHOW LOCKS").iter().any(is_waiter)
    });
    change(&f, &free, "d");
    free.iter().for_each(|table| f.wait_until_same(table));
    assert_eq!(f.target.value(&format!("SELECT COUNT(*) FROM {blocked} WHERE V = 'd'")), "0");
    block_on(async move { holder.close().await });
    f.wait_until_same(blocked);
    service.stop();
}

#[test]
fn ten_sinks_that_register_their_targets_at_once_give_each_one_state() {
    let f = Fixture::new();
    let pools = Vec::from_iter((0..10).map(|_| pool(&f)));
    let template = loaded(&f, &pools[0]);
    // Each sink also wants the first five targets of the next one.
    let wanted = (0..10).flat_map(|sink| (0..35).map(move |index| (sink, (sink * 30 + index) % 300)));
    let register = async |(sink, number): (usize, usize)| {
        let mut first = Stored { owner: format!("sink {sink}"), version: 0, ..template.clone() };
        first.state.target.name = format!("T{number}");
        loop {
            match pools[sink].insert_state(first.clone()).await {
                // On a busy machine the wait for a lock can time out, and a sink then tries again.
                Err(timeout) if timeout.code == Some(tailrace::model::Code::Snowflake(625)) => {}
                outcome => return outcome,
            }
        }
    };
    let (won, lost): (Vec<_>, Vec<_>) = block_on(join_all(wanted.map(register))).into_iter().partition(Result::is_ok);
    lost.into_iter().for_each(|lost| assert_eq!(lost.unwrap_err().message, "another sink has just created its target"));
    assert_eq!(won.len(), 300);
    assert_spread(&f, &Vec::from_iter((0..300).map(|number| format!("dbo.t{number}")).chain(["dbo.item".into()])));
    block_on(join_all(pools.iter().map(SessionPool::close)));
}

#[test]
fn reopening_fences_a_state_only_while_it_has_the_same_owner() {
    for f in [Fixture::new(), Fixture::new().into_sql_server()] {
        let pool = pool(&f);
        let stored = loaded(&f, &pool);
        let version = || f.target.value("SELECT VERSION FROM TAILRACE.STATE").parse::<i64>().unwrap();
        let reopen = || block_on(pool.reopen(&stored)).unwrap().map(|now| now.version);
        assert_eq!((reopen(), version()), (Some(stored.version + 1), stored.version + 1));
        f.target.execute("UPDATE TAILRACE.STATE SET OWNER = 'another'");
        assert_eq!((reopen(), version()), (None, stored.version + 1));
        f.target.execute("DROP TABLE TAILRACE.STATE");
        assert_eq!(reopen(), None);
        block_on(pool.close());
    }
}

#[test]
fn progress_never_moves_back_outlives_a_dropped_table_and_is_removed_by_destroy() {
    use CompleteThrough::{At, Nothing, Unchanged};
    for f in [Fixture::new(), Fixture::new().into_sql_server()] {
        let pool = pool(&f);
        let own = loaded(&f, &pool).state.target;
        let write = |target: &TableName, complete_through| {
            let [pipeline, sink, database] = ["other", "default", "it's"].map(str::to_owned);
            let (table, target) = (TableName::new("dbo", "source"), target.clone());
            let row = ProgressRow { pipeline, sink, database, table, target, complete_through, is_shared: false };
            block_on(pool.write_progress(&[row])).unwrap();
        };
        let foreign = TableName::new("OTHER", "T");
        let seconds_after = |complete_through| {
            write(&foreign, complete_through);
            f.target.rows(
                "SELECT DATEDIFF(second, '1970-01-01', COMPLETE_THROUGH) FROM TAILRACE.PROGRESS \
                 WHERE TARGET = 'OTHER.T' AND SOURCE_DATABASE = 'it''s'",
            )
        };
        let steps = [Unchanged, At(5000), At(3000), Unchanged, At(7000), Nothing, At(1000)];
        assert_eq!(steps.map(seconds_after).concat(), ["NULL", "5", "5", "5", "7", "NULL", "1"]);
        f.target.execute("DROP TABLE TAILRACE.PROGRESS");
        assert_eq!(seconds_after(At(2000)), ["2"]);

        write(&own, At(1000));
        f.run("destroy --yes");
        assert_eq!(f.target.rows("SELECT TARGET FROM TAILRACE.PROGRESS"), ["OTHER.T"]);
        block_on(pool.close());
    }
}
