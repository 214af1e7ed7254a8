//! `init` writes a file that works.

use toml::Table;

use super::finding;
use crate::harness::{Access, Finished, Fixture, Query, assert_holds};

fn init(f: &Fixture, connection: &[&str]) -> Finished {
    let stack = &f.stack;
    let rest =
        ["--ca-file", &stack.mssql_ca_file, "--brokers", &stack.kafka_brokers, "--registry", &stack.registry_url];
    f.start_with("init -c new.toml", |command| command.args(connection).args(rest)).wait()
}

fn init_as(f: &Fixture, user: &str, more: &[&str]) -> Finished {
    let host = format!("{},{}", f.stack.mssql_host, f.stack.mssql_port);
    init(f, &[&["--host", &host, "--database", &f.name, "--user", user], more].concat())
}

fn written(f: &Fixture) -> String {
    std::fs::read_to_string(f.directory.join("new.toml")).unwrap()
}

/// Each as its name and its mode.
fn entries(f: &Fixture) -> Vec<String> {
    let file: Table = written(f).parse().unwrap();
    let words = |entry: &toml::Value| {
        ["name", "mode"].iter().filter_map(|key| entry.get(key)?.as_str()).collect::<Vec<_>>().join(" ")
    };
    file["tables"].as_array().unwrap().iter().map(words).collect()
}

#[test]
fn each_table_gets_its_best_mode_and_the_file_runs_after_the_dbas_script() {
    let f = Fixture::with_items(&["dbo.captured"]);
    f.source.create("dbo.both", "id int PRIMARY KEY, name varchar(9) COLLATE Chinese_PRC_CI_AS");
    f.source.execute(
        "ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON; ALTER TABLE both ENABLE CHANGE_TRACKING;
         CREATE TABLE tracked (id int PRIMARY KEY); ALTER TABLE tracked ENABLE CHANGE_TRACKING;
         CREATE TABLE marked (id int PRIMARY KEY, rv rowversion);
         CREATE TABLE [odd.\"${HOME}*] (id int, touched datetime2)",
    );
    let said = init_as(&f, &f.stack.mssql_user, &[]).exits(0).stdout;
    assert_holds(&said, &["new.toml: 5 tables", "MSSQL_PASSWORD", "A DBA has to prepare 2 of the tables"]);
    assert_eq!(
        entries(&f),
        [
            "dbo.both change_tracking",
            "dbo.captured cdc",
            "dbo.marked cdc",
            "dbo.[odd.\"$${HOME}*] cdc",
            "dbo.tracked change_tracking"
        ]
    );
    assert_holds(&written(&f), &["password = \"${MSSQL_PASSWORD}\""]);
    f.source.execute(&f.fails("check --sql -c new.toml", 1).never_says("error").stdout);
    finding(&f.run("check -c new.toml").stdout, &["ok", "${HOME}*]: cdc"]);
    f.run("source --once -c new.toml");
    assert_eq!(f.briefs("dbo.captured"), ["r 1|a", "r 2|b"]);
}

#[test]
fn a_connection_string_of_either_kind_gives_the_same_file_without_its_password() {
    let f = Fixture::with_items(&["dbo.item"]);
    let (host, port, user, password) =
        (&f.stack.mssql_host, f.stack.mssql_port, &f.stack.mssql_user, &f.stack.mssql_password);
    let strings = [
        format!("Server=tcp:{host},{port};Initial Catalog={};User ID={user};Password={password};", f.name),
        format!("jdbc:sqlserver://{host}:{port};databaseName={};user={user};password={password}", f.name),
    ];
    let files = strings.map(|string| {
        init(&f, &["--force", "--connection-string", &string]).exits(0).never_says(password);
        written(&f)
    });
    assert_eq!(files[0], files[1]);
    assert!(!files[0].contains(password));
    f.run("check -c new.toml");
}

#[test]
fn a_schema_of_many_captured_tables_becomes_one_pattern() {
    let f = Fixture::new();
    (0..12).for_each(|number| f.source.create(&format!("dbo.t{number}"), "id int PRIMARY KEY"));
    f.source.execute("CREATE TABLE plain (id int)");
    init_as(&f, &f.stack.mssql_user, &[]).exits(0);
    assert_eq!(entries(&f), ["dbo.*", "dbo.plain cdc"]);
}

#[test]
fn the_flush_interval_has_the_price_that_check_estimates() {
    let f = Fixture::new();
    (0..9).for_each(|number| f.source.execute(&format!("CREATE TABLE t{number} (id int PRIMARY KEY)")));
    init_as(&f, &f.stack.mssql_user, &["--mode", "full_refresh"]).exits(0);
    let text = written(&f);
    // 288 flushes of two rounds of 1.5 s, each followed by 60 idle seconds.
    assert_holds(&text, &[r#"flush_interval = "5m"  # About 5.0 credits a day. "1m": 24.0, "15m": 1.7"#, "estimates"]);

    let (head, sink) = text.split_once("# [sink]").unwrap();
    let mut file: Table = format!("{head}[sink]{}", sink.replace("\n# ", "\n")).parse().unwrap();
    file["sink"]["snowflake"] = f.file.text().parse::<Table>().unwrap()["sink"]["snowflake"].clone();
    std::fs::write(f.directory.join("new.toml"), file.to_string()).unwrap();
    finding(&f.run("check -c new.toml").stdout, &["an estimated 5.0 credits a day", "5m and 9 tables"]);
}

#[test]
fn a_login_with_no_rights_gets_a_file_that_leads_on_to_its_grants() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.limit_rights(Access::ChangeFunction, &[]);
    f.source.execute(&format!("REVOKE VIEW DEFINITION FROM {}", f.name));
    assert_holds(&init_as(&f, &f.name, &[]).exits(0).stdout, &["sees no table"]);
    f.source.execute(&f.fails("check --sql -c new.toml", 1).stdout);
    f.run("source --once -c new.toml");
    assert_eq!(f.briefs("dbo.item"), ["r 1|a", "r 2|b"]);
}

#[test]
fn a_refusal_names_its_cause_and_leaves_the_file_alone() {
    let f = Fixture::with_items(&["dbo.item"]);
    init_as(&f, "nobody", &[]).exits(1).says(&["Login failed"]);
    init_as(&f, &f.stack.mssql_user, &["--name", "my shop"]).exits(2).says(&["letters, digits"]);
    let no_password = "init -c new.toml --host 127.0.0.1 --database d --user u";
    f.start_with(no_password, |command| command.env_remove("MSSQL_PASSWORD")).wait().exits(2).says(&["MSSQL_PASSWORD"]);
    assert!(!f.directory.join("new.toml").exists());

    std::fs::write(f.directory.join("new.toml"), "mine").unwrap();
    init_as(&f, &f.stack.mssql_user, &[]).exits(2).says(&["new.toml exists", "--force"]);
    assert_eq!(written(&f), "mine");
}

fn employees() -> Fixture {
    let f = Fixture::new();
    f.source.execute(
        "CREATE TABLE employee (id int PRIMARY KEY, BirthDate datetime);
         CREATE TABLE invoice (id int PRIMARY KEY, ShippedDate datetime, ModifiedAt datetime2);
         CREATE TABLE log (line varchar(9))",
    );
    f
}

#[test]
fn a_chosen_mode_goes_to_every_table_that_can_have_it() {
    let f = employees();
    init_as(&f, &f.stack.mssql_user, &["--mode", "change_tracking"]).exits(0);
    assert_eq!(entries(&f), ["dbo.employee change_tracking", "dbo.invoice change_tracking", "dbo.log cdc"]);
    init_as(&f, &f.stack.mssql_user, &["--force", "--mode", "watermark"]).exits(0);
    assert_eq!(entries(&f), ["dbo.employee cdc", "dbo.invoice watermark", "dbo.log cdc"]);
    assert_holds(&written(&f), &["watermark = \"ModifiedAt\"", "# Not watermark: no column looks like one"]);
    assert!(!written(&f).contains("BirthDate"));
}

#[test]
fn an_edition_without_cdc_is_led_to_change_tracking() {
    let f = employees();
    f.source.configure("edition", "express");
    init_as(&f, &f.stack.mssql_user, &[]).exits(0);
    assert_eq!(entries(&f), ["dbo.employee change_tracking", "dbo.invoice change_tracking", "dbo.log full_refresh"]);
}

#[test]
fn an_untrusted_certificate_is_answered_with_the_option_and_not_the_key() {
    let f = Fixture::new();
    let arguments =
        format!("init -c new.toml --host {},{} --database d --user u", f.stack.mssql_host, f.stack.mssql_port);
    let refusal = f.start_with(&arguments, |command| command.env_remove("SSL_CERT_FILE")).wait();
    refusal.exits(1).says(&["--ca-file"]).never_says("ca_file");
}
