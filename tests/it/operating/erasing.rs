//! `erase`.

use crate::{
    databases::tenants::Tenants,
    harness::{Fixture, Query, assert_holds, wait_until},
    modes::support::{EVERY_MODE, each, items},
    sink::support::{EVERY_WRITE, FLAGGED, HISTORY, written},
};

#[track_caller]
fn ids(f: &Fixture, table: &str) -> Vec<String> {
    f.target.rows(&format!("SELECT DISTINCT id FROM {table} ORDER BY id"))
}

fn erases_in_every_write_mode(f: &Fixture) {
    f.run("run --once");
    each(f, &EVERY_WRITE, "UPDATE $t SET v = 'Maria' WHERE id = 1");
    f.run("run --once");
    f.fails("erase dbo.flagged --key id=1", 1).says(&["has published no delete"]);
    each(f, &EVERY_WRITE, "DELETE $t WHERE id = 1");
    f.run("run --once");
    let said = f.run("erase dbo.* --key ID=1").stdout;
    assert_holds(
        &said,
        &["dbo.appended: erased 3 rows", "Kafka still holds 3 of its events", "Retention removes them"],
    );
    for table in EVERY_WRITE {
        assert_eq!(ids(f, table), ["2"], "{table}");
        f.run(&format!("replay {table} --from beginning"));
        assert_eq!(ids(f, table), ["2"], "{table} after a replay");
    }
    f.run("replay dbo.history --from beginning --into dbo.rebuilt");
    assert_eq!(ids(f, "dbo.rebuilt"), ["2"]);

    // The key is free for another row.
    each(f, &EVERY_WRITE, "INSERT $t VALUES (1, 'new')");
    f.run("run --once");
    for table in EVERY_WRITE {
        assert_eq!(f.target.rows(&format!("SELECT v FROM {table} WHERE id = 1")), ["new"], "{table}");
    }
}

#[test]
fn a_row_goes_from_snowflake_in_every_write_mode_and_no_replay_brings_it_back() {
    erases_in_every_write_mode(&written(&EVERY_WRITE));
}

#[test]
fn a_row_goes_from_sql_server_in_every_write_mode() {
    erases_in_every_write_mode(&written(&EVERY_WRITE).into_sql_server());
}

#[test]
fn a_row_goes_in_every_mode_of_reading() {
    let f = items(&EVERY_MODE);
    f.run("run --once");
    each(&f, &EVERY_MODE, "DELETE $t WHERE id = 2");
    f.run("run --once");
    f.run("erase * --key id=2");
    f.run("run --once");
    assert_eq!(EVERY_MODE.map(|table| ids(&f, table).concat()), ["1"; 5]);
    f.run("verify");
}

#[test]
fn other_sinks_erase_too_whether_running_behind_or_new_and_a_purge_waits_for_them() {
    let f = written(&[HISTORY]);
    for name in ["running", "behind", "new"] {
        f.file.copy(&format!("{name}.toml")).set(&format!("sink.name = '{name}'\nsink.target = 'dbo.{name}_copy'"));
    }
    f.run("run --once");
    f.run("sink --once -c behind.toml");
    let running = f.start("sink -c running.toml");
    f.source.execute("DELETE history WHERE id = 1");
    f.run("run --once");
    wait_until("the running sink has the delete", || {
        f.target.try_query("SELECT 1 FROM dbo.running_copy WHERE _TR_DELETED").is_ok_and(|(_, rows)| rows.len() == 1)
    });
    // The running sink reports its offsets a little after it has committed them.
    wait_until("only the sink that is behind holds up the purge", || {
        f.fails("erase dbo.history --key id=1 --purge", 1).stderr.contains("the sink behind has yet to load")
    });
    wait_until("the running sink has erased it", || ids(&f, "dbo.running_copy") == ["2"]);
    running.stop();
    for name in ["behind", "new"] {
        f.run(&format!("sink --once -c {name}.toml"));
        assert_eq!(ids(&f, &format!("dbo.{name}_copy")), ["2"]);
    }

    assert_holds(&f.run("erase dbo.history --key id=1 --purge").stdout, &["Purged its 2 events"]);
    assert!(f.briefs(HISTORY).iter().all(|event| !event.contains("1|a")));
    assert_holds(&f.run("erase dbo.history --key id=1").stdout, &["erased already"]);
    f.source.execute("INSERT history VALUES (3, 'c')");
    f.run("run --once");
    assert_eq!(ids(&f, HISTORY), ["2", "3"]);
}

#[test]
fn a_key_of_one_database_leaves_the_same_key_of_another() {
    let t = Tenants::with_items(Fixture::new(), 2);
    t.f.run("run --once");
    t.execute_everywhere("DELETE item WHERE id = 1");
    t.f.run("run --once");
    t.f.fails("erase dbo.item --key id=1", 2).says(&["--database"]);
    t.f.run(&format!("erase dbo.item --key id=1 --database {}", t.name(0)));
    t.f.run("replay dbo.item --from beginning");
    assert_eq!(t.f.target.rows("SELECT _TR_DATABASE FROM dbo.item WHERE id = 1"), [t.name(1)]);
}

#[test]
fn keys_of_every_usual_type_are_found_as_typed_and_a_wrong_key_is_refused() {
    let f = written(&[FLAGGED]);
    let guid = "6F9619FF-8B86-D011-B42D-00C04FC964FF";
    let columns = "c nchar(5), g uniqueidentifier, d date, n decimal(9,2), b varbinary(4), t datetime2(0)";
    f.source.create("dbo.mixed", &format!("{columns}, PRIMARY KEY (c, g, d, n, b, t)"));
    f.source.create("dbo.hashed", "mail varchar(9) PRIMARY KEY, v int");
    f.file.set("source.hash_key = 'a secret that is long enough for it'");
    f.file.table("dbo.hashed", "hash_columns = ['mail']");
    f.source.insert(
        "dbo.mixed",
        ["O''B", "other"].map(|c| format!("'{c}', '{guid}', '20240301', 1.5, 0x0A, '20240301 09:00'")),
    );
    f.source.insert("dbo.hashed", ["'a@b', 1", "'c@d', 2"]);
    f.run("run --once");
    f.source.execute("DELETE mixed WHERE c <> 'other'; DELETE hashed WHERE v = 1");
    f.run("run --once");
    let keys = format!("c=O'B g={guid} d=2024-03-01 n=1.5 b=0x0A t=2024-03-01T09:00:00").replace(' ', " --key ");
    f.run(&format!("erase dbo.mixed --key {keys}"));
    f.run("erase dbo.hashed --key mail=a@b");
    for (table, column, left) in [("dbo.mixed", "c", "other"), ("dbo.hashed", "v", "2")] {
        f.run(&format!("replay {table} --from beginning"));
        assert_eq!(f.target.rows(&format!("SELECT {column} FROM {table}")), [left]);
    }

    f.fails("erase dbo.mixed --key c=other", 2).says(&["its key is (c, g, d, n, b, t)"]);
    f.fails("erase dbo.flagged --key id=1.4", 2).says(&["is no int"]);
    f.fails("erase dbo.flagged --key id=9", 1).says(&["neither the target nor Kafka has a row"]);
    assert_eq!(ids(&f, FLAGGED), ["1", "2"]);
}
