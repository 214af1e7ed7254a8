//! No advice of ours makes the application's writes fail at `max text repl size`.

use super::APPLY;
use crate::harness::{Fixture, PrivateStack, Query, assert_holds};

const CREATE: &str = "CREATE TABLE item (id int PRIMARY KEY, body varchar(max))";
const WRITE: &str = "INSERT item VALUES (9, REPLICATE(CAST('x' AS varchar(max)), 70000))";

/// The limit is the whole server's, so these share one that no other test uses.
#[test]
fn the_limit_is_lifted_before_a_large_column_is_captured_or_it_is_not_captured() {
    let servers = PrivateStack::up("text-limit-stack", &["mssql"]);
    let limited = |create: &str| {
        let f = Fixture::on_own_sql_server(&servers);
        f.source.configure("text_limit", "enforced");
        f.source.execute(&format!("EXEC sys.sp_configure N'max text repl size', 65536; RECONFIGURE; {create}"));
        f
    };

    // The script for a login that cannot see its tables, and the advice for one that can.
    let f = limited(CREATE);
    f.source.execute(&format!("CREATE LOGIN {} WITH PASSWORD = N'{}'", f.name, f.stack.mssql_password));
    f.file.set(&format!("source.user = '{}'", f.name));
    f.source.connect_as_product().execute(&f.fails("check --sql", 1).stdout);
    f.source.execute(WRITE);
    f.run("check");

    let f = limited(CREATE);
    f.source.execute(f.fails("source --once", 1).after("Have a DBA run:\n"));
    f.source.execute(WRITE);

    let f = limited("CREATE TABLE item (id int PRIMARY KEY)");
    f.source.capture("dbo.item", "");
    f.file.set(&format!("{APPLY}\nsource.manage_capture_instances = true"));
    f.run("source --once");
    f.source.execute("ALTER TABLE item ADD body varchar(max)");
    f.run("source --once");
    f.source.execute(WRITE);
    f.run("run --once");
    f.assert_same("dbo.item");

    // On RDS no statement can lift it.
    let f = limited(&format!("{CREATE}; CREATE DATABASE rdsadmin"));
    let refusal = f.source.connect_as_product().try_query(&f.fails("check --sql", 1).stdout).unwrap_err();
    assert_holds(&refusal, &["max text repl size", "parameter group"]);
    f.source.execute(&format!("{WRITE}; DELETE item"));
    f.source.capture("dbo.item", "");
    assert_holds(&f.source.try_query(WRITE).unwrap_err(), &["7139"]);
}
