//! Databases on several servers, and on one that shares no connection between them.

use super::tenants::{Tenants, track};
use crate::harness::{Access, Fixture, PrivateStack, Query, Source, assert_holds};

#[test]
fn databases_of_the_same_name_on_two_servers_need_a_prefix() {
    let servers = PrivateStack::up("second-server", &["mssql"]);
    let (mut t, other) = (Tenants::with_items(Fixture::new(), 2), servers.addresses());
    let twin = Source::new(&other, &t.name(0), "");
    twin.create_items("dbo.item");
    twin.execute("UPDATE dbo.item SET v = 'twin'");
    t.f.file.remove("source.ca_file");
    let entry =
        format!("host = '{}', port = {}, password = '{}'", other.mssql_host, other.mssql_port, other.mssql_password);
    t.f.file.set(&format!("source.trust_server_certificate = true\nsource.servers = [{{{entry}}}]"));
    assert_holds(&t.f.fails("check", 1).stdout, &["two servers have a database"]);
    t.f.fails("run --once", 1).says(&["is online at both", "`prefix`"]);

    t.f.file.set(&format!("source.servers = [{{{entry}, prefix = 'eu_'}}]"));
    t.all.push((format!("eu_{}", t.name(0)), twin));
    t.f.run("run --once");
    t.assert_same("dbo.item");
    assert_holds(&t.f.run("verify").stdout, &["equal in 3 databases"]);

    // A server that is down holds up no other, and its databases do not count as dropped.
    let (_, twin) = t.all.pop().unwrap();
    drop((twin, servers));
    t.execute_everywhere("UPDATE dbo.item SET v = 'later'");
    t.f.fails("run --once", 1).says(&["on none of the servers that answer"]);
    t.assert_same("dbo.item");
}

#[test]
fn another_database_under_a_known_name_stops_alone_until_rebind() {
    let servers = PrivateStack::up("other-server", &["mssql"]);
    let (mut t, other) = (Tenants::with_items(Fixture::new(), 2), servers.addresses());
    t.f.file.remove("source.ca_file");
    let entry =
        format!("host = '{}', port = {}, password = '{}'", other.mssql_host, other.mssql_port, other.mssql_password);
    t.f.file.set(&format!("source.trust_server_certificate = true\nsource.servers = [{{{entry}}}]"));
    t.f.run("run --once");

    t.all[1].1 = Source::new(&other, &t.name(1), "");
    t.source(1).create("dbo.item", "id int PRIMARY KEY, v varchar(9)");
    t.source(1).insert("dbo.item", ["2, 'moved'"]);
    t.source(0).execute("UPDATE dbo.item SET v = 'x'");
    t.f.fails("run --once", 1).says(&[&t.name(1), "tailrace rebind"]);
    assert_eq!([0, 1].map(|index| t.loaded(&t.name(index), "dbo.item", "v").unwrap()), [["x", "x"], ["a", "b"]]);
    t.f.fails("verify", 1).says(&["tailrace rebind"]);

    assert_holds(&t.f.run(&format!("rebind --database {}", t.name(1))).stdout, &["Will reload: dbo.item"]);
    t.f.run("run --once");
    t.assert_same("dbo.item");
    assert_eq!(t.snapshot_rows("dbo.item"), [2, 3]);
}

/// The login's most connections at once, in a run over these databases.
fn connections(t: &Tenants) -> usize {
    t.f.limit_rights(Access::ChangeFunction, &[]);
    t.execute_everywhere(&format!("CREATE USER {0}; ALTER ROLE db_owner ADD MEMBER {0}", t.f.name));
    t.f.run("run --once");
    t.assert_same("dbo.item");
    t.f.source.value(&format!("EXEC sim.usage '{}'", t.f.name)).split('|').nth(1).unwrap().parse().unwrap()
}

#[test]
fn more_databases_than_connections_are_read() {
    let most = connections(&Tenants::with_items(Fixture::new(), 50));
    assert!((1..40).contains(&most), "{most} connections");
}

#[test]
fn azure_gets_connections_to_each_database() {
    let t = Tenants::new(Fixture::new(), 3, |source| {
        track(source, "dbo.item", "id int PRIMARY KEY");
        source.insert("dbo.item", 1..3);
        source.configure("edition", "azure");
    });
    assert!(connections(&t) > 3);
    t.f.run("verify");
}
