//! The sink's rules and commands, on this target.

use crate::{
    harness::{Fixture, Query, assert_holds},
    modes::support::{self, TRACKED},
};

#[test]
fn a_schema_change_stops_with_its_t_sql_and_is_applied_or_skipped() {
    let f = support::items(&[TRACKED]).into_sql_server();
    f.run("run --once");
    f.source.execute("ALTER TABLE tracked ADD price money; EXEC sp_rename 'tracked.v', 'w', 'COLUMN'");
    f.source.execute("UPDATE tracked SET price = 1.5");
    f.fails("run --once", 3).says(&["ALTER TABLE [dbo].[tracked] ADD [price] money NULL;", "sp_rename"]);
    f.run("ddl apply dbo.tracked");
    f.run("run --once");
    f.run("verify");

    f.source.execute("ALTER TABLE tracked ALTER COLUMN w varchar(20)");
    f.fails("run --once", 3);
    f.run("ddl skip dbo.tracked");
    // The server would drop the spaces without a word.
    f.source.execute("UPDATE tracked SET w = 'padded       ' WHERE id = 1");
    f.fails("run --once", 1).says(&["does not fit", "w varchar(9)", "varchar(20)"]);
}

#[test]
fn a_key_is_widened_under_its_index_and_a_column_dropped_by_hand_is_reported() {
    let f = Fixture::new().into_sql_server();
    f.source.execute("CREATE TABLE item (id int NOT NULL, v int); INSERT item VALUES (1, 1)");
    f.file.table("dbo.item", "mode = 'full_refresh'\nkey = ['id']");
    f.file.set(support::APPLY);
    f.run("run --once");
    f.source.execute("ALTER TABLE item ALTER COLUMN id bigint NOT NULL");
    f.source.execute("INSERT item VALUES (5000000000, 2)");
    f.run("run --once");
    f.assert_same("dbo.item");
    assert_eq!(
        f.target.value("SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID('item') AND index_id > 0"),
        "_tr_key"
    );

    f.target.execute("ALTER TABLE item DROP COLUMN v");
    f.fails("run --once", 3).says(&["altered outside Tailrace", "ADD [v] int NULL"]);
}

#[test]
fn verify_finds_and_repairs_what_differs_only_in_case_or_padding() {
    let f = Fixture::with_items(&["dbo.item"]).into_sql_server();
    f.run("run --once");
    f.target.execute(
        "UPDATE item SET v = 'A' WHERE id = 1; UPDATE item SET v = 'b ' WHERE id = 2; INSERT item (id) VALUES (3)",
    );
    let service = f.start("run");
    assert_holds(&f.fails("verify", 4).stdout, &["1 extra", "2 different"]);
    f.run("verify --repair");
    service.stop();
    f.assert_same("dbo.item");
    f.run("replay dbo.item --from beginning --into Again");
    assert_eq!(f.target.rows("SELECT id, v FROM Again WHERE _TR_DELETED = 0 ORDER BY id"), ["1|a", "2|b"]);
}

#[test]
fn check_names_the_rights_that_the_login_lacks_and_the_sections_keys() {
    let f = Fixture::with_items(&["dbo.item"]).into_sql_server();
    let login = format!("{}_copy", f.name);
    f.target.execute(&format!(
        "CREATE LOGIN {login} WITH PASSWORD = N'{}'; CREATE USER {login} FOR LOGIN {login}",
        f.stack.mssql_password
    ));
    f.target.execute("CREATE SCHEMA TAILRACE");
    f.file.set(&format!("sink.sqlserver.user = '{login}'"));
    let report = f.fails("check", 1).stdout;
    f.target.execute(report.split_once("Have a DBA run:\n").unwrap().1);
    f.run("check");
    // mssql-sim lets only this role and owners make tables.
    f.target.execute(&format!("ALTER ROLE db_ddladmin ADD MEMBER {login}"));
    f.run("run --once");
    f.assert_same("dbo.item");

    f.file.copy("wrong.toml").set("sink.sqlserver.password = 'wrong'");
    f.fails("sink --once -c wrong.toml", 1).says(&["under [sink.sqlserver]"]);
    f.file.copy("wrong.toml").remove("sink.sqlserver.password");
    f.fails("sink --once -c wrong.toml", 2).says(&["[sink.sqlserver]: `password` is missing"]);
    f.file.copy("wrong.toml").set("sink.sqlserver.poll_interval = '1s'");
    f.fails("sink --once -c wrong.toml", 2).says(&["unknown key `poll_interval`"]);
}

#[test]
fn a_table_is_never_its_own_target() {
    let f = Fixture::new().into_sql_server();
    f.source.create("dbo.item", "id int PRIMARY KEY");
    f.file.set(&format!("sink.sqlserver.database = '{}'", f.name.to_uppercase()));
    f.fails("run --once", 1).says(&["its target would be the table itself"]);
    assert_eq!(f.source.query("SELECT * FROM item").0, ["id"]);
}
