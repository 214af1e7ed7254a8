//! The source reads its own database, wherever that moves, and no other until `rebind`.

use std::{
    io,
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use super::{assert_check_fails, other_host, snapshots};
use crate::{
    harness::{Fixture, PrivateStack, Query, assert_holds, wait_until},
    modes::support::{CAPTURED, EVERY_MODE, ITEM, MARKED, NET, REFRESHED, TRACKED, create, each, items},
};

const INCREMENTAL: [&str; 4] = [CAPTURED, NET, TRACKED, MARKED];

fn live(f: &Fixture, table: &str) -> Vec<String> {
    f.target.rows(&format!("SELECT id, v FROM {table} WHERE NOT _TR_DELETED ORDER BY id"))
}

/// The ends of the topics that hold events.
fn published(f: &Fixture) -> Vec<(String, Vec<i64>)> {
    let topics = f.kafka.topics().into_iter().map(|(topic, _)| topic);
    let topics = topics.filter(|topic| topic.contains(".dbo.") || topic.ends_with(".control"));
    topics.map(|topic| (topic.clone(), f.kafka.ends(&topic))).collect()
}

#[track_caller]
fn assert_refused(f: &Fixture) {
    let before = published(f);
    for command in ["run --once", "source", "verify --repair"] {
        f.fails(command, 1).says(&["does not continue that database's history", "  tailrace rebind\n"]);
    }
    assert_check_fails(f, "", &["SQL Server", "  tailrace rebind\n"]);
    assert_eq!(published(f), before);
}

/// Has the file name another fixture's database.
fn point_at(f: &Fixture, other: &Fixture) {
    f.file.set(&format!("source.database = '{}'", other.name));
}

#[test]
fn a_restored_copy_at_another_address_is_refused_in_each_mode_until_rebind() {
    for table in EVERY_MODE {
        let f = items(&[table]);
        f.source.captured();
        f.source.back_up();
        each(&f, &[table], "INSERT $t (id, v) VALUES (3, 'real')");
        f.run("run --once");
        f.source.restore();
        each(&f, &[table], "UPDATE $t SET v = 'staging'");
        f.source.create_items("dbo.new");
        f.file.set(&format!("source.host = '{}'", other_host(&f)));
        f.file.table(table, "on_gap = 'stop'");
        assert_refused(&f);
        assert_eq!(live(&f, table), ["1|a", "2|b", "3|real"]);

        assert_holds(&f.run("rebind").stdout, &[&format!("Will reload: {table}"), "first time: dbo.new"]);
        f.run("check");
        f.run("run --once");
        assert_eq!(live(&f, table), ["1|staging", "2|staging"]);
        f.assert_same("dbo.new");
        assert_holds(&f.run("rebind").stdout, &["as it is"]);
    }
}

#[test]
fn rebind_to_an_unrelated_database_goes_by_names_and_keeps_topics_and_targets() {
    let (f, other) = (items(&EVERY_MODE), Fixture::new());
    f.file.set("sink.target = '{database}.{table}'");
    f.run("run --once");
    // In another order, so that a table's id there is another table's here.
    let tables: Vec<&str> = EVERY_MODE.into_iter().rev().chain(["dbo.captured_new"]).collect();
    create(&other, &tables, ITEM);
    for (id, table) in tables.iter().enumerate() {
        each(&other, &[table], &format!("INSERT $t (id, v) VALUES (1{id}, 'other')"));
    }
    point_at(&f, &other);
    assert_refused(&f);

    f.run("rebind");
    f.run("run --once");
    for (id, table) in tables.iter().enumerate() {
        assert_eq!(live(&f, &table.replace("dbo", &f.name)), [format!("1{id}|other")]);
        assert!(!f.events(table).is_empty());
    }
    assert_eq!(f.target.tables().len(), tables.len());
    f.run("verify");

    point_at(&f, &f);
    f.fails("source --once", 1).says(&["  tailrace rebind\n"]);
}

#[test]
fn a_database_restored_under_a_new_name_goes_on_after_rebind_where_its_history_allows() {
    let (f, restored) = (items(&[CAPTURED, MARKED]), Fixture::new());
    f.run("run --once");
    each(&f, &[CAPTURED, MARKED], "INSERT $t (id, v) VALUES (3, 'c')");
    f.run("run --once");
    f.source.back_up();
    let (old, new) = (&f.name, &restored.name);
    restored.source.execute(&format!(
        "USE master; RESTORE DATABASE {new} FROM DISK = N'{old}.bak' WITH REPLACE, KEEP_CDC; USE {new}"
    ));
    each(&restored, &[CAPTURED, MARKED], "UPDATE $t SET v = 'z' WHERE id = 1");
    point_at(&f, &restored);
    assert_refused(&f);

    assert_holds(&f.run("rebind").stdout, &["from where they are: dbo.captured", "Will reload: dbo.marked"]);
    f.run("run --once");
    [CAPTURED, MARKED].iter().for_each(|table| assert_eq!(live(&f, table), ["1|z", "2|b", "3|c"]));
    assert_eq!([CAPTURED, MARKED].map(|table| snapshots(&f, table)), [1, 2]);
}

#[test]
fn a_move_and_a_rename_go_on_with_no_reload_and_so_does_a_move_after_a_restore() {
    let f = items(&EVERY_MODE);
    f.run("run --once");
    let goes_on = |id: u8| {
        each(&f, &EVERY_MODE, &format!("INSERT $t (id, v) VALUES ({id}, 'new')"));
        f.run("check");
        f.run("run --once");
        EVERY_MODE.iter().for_each(|table| assert_eq!(live(&f, table).len(), usize::from(id), "{table}"));
    };
    f.file.set(&format!("source.host = '{}'", other_host(&f)));
    goes_on(3);
    let rename = |old: &str, new: &str| {
        f.source.execute(&format!("USE master; ALTER DATABASE {old} MODIFY NAME = {new}; USE {new}"));
        f.file.set(&format!("source.database = '{new}'"));
    };
    let renamed = format!("{}_renamed", f.name);
    rename(&f.name, &renamed);
    goes_on(4);
    rename(&renamed, &f.name);
    goes_on(5);
    assert_eq!(INCREMENTAL.map(|table| snapshots(&f, table)), [1; 4]);

    f.source.back_up();
    f.source.restore();
    goes_on(6);
    f.file.set(&format!("source.host = '{}'", f.stack.mssql_host));
    goes_on(7);
}

#[test]
fn the_binding_outlives_the_commands_topic() {
    let (f, other) = (items(&[REFRESHED]), items(&[REFRESHED]));
    f.run("run --once");
    f.kafka.delete_topic(&format!("{}.commands", f.name));
    point_at(&f, &other);
    f.fails("source --once", 1).says(&["  tailrace rebind\n"]);
}

#[test]
fn checkpoints_with_no_binding_open_in_their_own_database_alone() {
    for table in [CAPTURED, REFRESHED] {
        let f = items(&[table]);
        f.source.captured();
        f.source.back_up();
        each(&f, &[table], "INSERT $t (id, v) VALUES (3, 'c')");
        let topic = format!("{}.checkpoints", f.name);
        let forget_binding = || {
            let record = f.kafka.records(&topic).into_iter().rfind(|record| record.key.starts_with(b"[")).unwrap();
            let mut checkpoint: serde_json::Value = serde_json::from_slice(&record.value).unwrap();
            checkpoint.as_object_mut().unwrap().remove("binding");
            if table == CAPTURED {
                checkpoint["fork"].take();
            }
            let key = format!("[{}]", table.replace('.', "].["));
            f.kafka.produce(&topic, 0, key.as_bytes(), checkpoint.to_string().as_bytes());
            f.kafka.delete_topic(&format!("{}.commands", f.name));
        };
        f.run("run --once");
        forget_binding();
        f.run("run --once");
        assert!(!f.announcements(table).iter().any(|kind| kind.contains("REQUESTED") || kind.contains("BACKFILL")));

        forget_binding();
        f.source.restore();
        f.fails("source --once", 1).says(&["  tailrace rebind\n"]);
    }
}

#[test]
fn a_second_file_with_another_database_leaves_a_running_source_alone_until_rebind_ends_that() {
    let (f, other) = (Fixture::with_items(&["dbo.item"]), Fixture::with_items(&["dbo.item"]));
    other.source.execute("UPDATE item SET v = 'other'");
    let service = f.start("run");
    f.wait_until_same("dbo.item");
    point_at(&f, &other);
    f.fails("source", 1).says(&["  tailrace rebind\n"]);
    assert_eq!(service.stderr().matches("source: reading").count(), 1);

    f.run("rebind");
    service.wait().exits(1).says(&["does not continue that database's history"]);
    f.run("run --once");
    assert_eq!(live(&f, "dbo.item"), ["1|other", "2|other"]);
}

/// A forwarded port whose far end can be changed.
struct Relay {
    server: u16,
    open: Vec<TcpStream>,
}

fn relay(server: u16) -> (u16, Arc<Mutex<Relay>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, relay) =
        (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(Relay { server, open: Vec::new() })));
    let shared = relay.clone();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mut relay = shared.lock().unwrap();
            let server = TcpStream::connect(("127.0.0.1", relay.server)).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
            }
            relay.open.push(client);
        }
    });
    (port, relay)
}

#[test]
fn a_tunnel_that_comes_to_lead_to_a_staging_server_stops_a_running_source() {
    let stack = PrivateStack::up("staging-stack", &["mssql"]);
    let (f, staging) = (Fixture::with_items(&["dbo.item"]), Fixture::on_own_sql_server(&stack));
    staging.source.execute(&format!("CREATE DATABASE {}", f.name));
    staging.source.execute(&format!("USE {}; EXEC sys.sp_cdc_enable_db", f.name));
    staging.source.create("dbo.item", ITEM);
    let (port, relay) = relay(f.stack.mssql_port);
    f.file.remove("source.ca_file");
    f.file.set(&format!("source = {{host = '127.0.0.1', port = {port}, trust_server_certificate = true}}"));
    let service = f.start("run");
    f.wait_until_same("dbo.item");
    wait_until("the snapshot has ended", || f.announcements("dbo.item").len() == 2);

    let mut relay = relay.lock().unwrap();
    relay.server = staging.stack.mssql_port;
    relay.open.drain(..).for_each(|client| _ = client.shutdown(Shutdown::Both));
    drop(relay);
    service.wait().exits(1).says(&["(the server mssql-sim", "  tailrace rebind\n"]);
    assert_eq!(f.announcements("dbo.item").len(), 2);
}
