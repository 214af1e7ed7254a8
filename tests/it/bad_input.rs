//! Each mistake ends in a message that names its cause.

mod connections;
mod echoes;
mod files;
mod ignored_keys;

use crate::harness::{Access, Fixture, Query, free_port};

const SECRET: &str = "hunter2-0042";

const FILE: &str = r#"name = "shop"
[source]
host = "127.0.0.1"
database = "shop"
user = "tailrace"
password = "hunter2-0042"
[[tables]]
name = "dbo.item"
[kafka]
brokers = "127.0.0.1:1"
[registry]
url = "http://127.0.0.1:1"
"#;

#[test]
fn a_wrong_pipeline_file_exits_2_with_the_line_the_key_and_the_fix_but_no_secret() {
    let f = Fixture::new();
    // A line's number, what is written there instead, and what the message must hold.
    #[rustfmt::skip]
    let mistakes: &[(usize, &str, &[&str])] = &[
        (1, "name = 'my shop'", &["line 1", "`name`", "letters, digits"]),
        (2, "[sorce]", &["line 2", "Did you mean `source`?"]),
        (3, "host = '127.0.0.1,1433'", &["line 3", "`host`", "the port as `port`"]),
        (3, "port = 70000\nhost = '127.0.0.1'", &["line 3", "`port`", "1 to 65535"]),
        (3, "max_rows_per_query = 0\nhost = '127.0.0.1'", &["line 3", "`max_rows_per_query`"]),
        (3, "poll_interval = 5\nhost = '127.0.0.1'", &["line 3", "`poll_interval`", "\"5m\""]),
        (3, "ca_file = 'absent.pem'\nhost = '127.0.0.1'", &["ca_file", "absent.pem"]),
        (4, "", &["line 2", "`database` is missing"]),
        (6, "pasword = 'hunter2-0042'", &["line 6", "Did you mean `password`?"]),
        (6, "password = hunter2-0042", &["line 6", "`password`"]),
        (6, "password = \"hunter2-0042", &["line 6", "`password`"]),
        (6, r#"password = "hunter2-0042\q""#, &["line 6", "single quotes"]),
        (6, "password = ['hunter2-0042']", &["line 6", "text in quotes"]),
        (6, "password = '${TAILRACE_UNSET}'", &["line 6", "TAILRACE_UNSET is not set"]),
        (6, "password = '${file:absent.txt}'", &["line 6", "absent.txt"]),
        (6, "password = '${hunter2-0042'", &["line 6", "never closed"]),
        (7, "[tables]", &["line 7", "[[tables]]"]),
        (8, "name = 'item'", &["line 8", "Did you mean `dbo.item`?"]),
        (8, "deletes = 'remov'\nname = 'dbo.item'", &["line 8", "`deletes`", "Did you mean `remove`?"]),
        (8, "start = 'yesterday'\nname = 'dbo.item'", &["line 8", "`start`", "\"now\""]),
        (11, "[kafka.properties]\nacks = 1\n[registry]", &["line 11", "`acks`", "Remove it"]),
        (12, "url = 'http://me:hunter2-0042@127.0.0.1:1'", &["line 12", "`url`", "keys of their own"]),
    ];
    for (number, mistake, message) in mistakes {
        let mut lines: Vec<&str> = FILE.lines().collect();
        lines[number - 1] = mistake;
        f.file.write(&lines.join("\n"));
        f.fails("source", 2).says(message).never_says(SECRET);
    }

    f.file.write(FILE);
    f.fails("sink", 2).says(&["[sink.snowflake]"]);
    f.fails("source -c absent.toml", 2).says(&["absent.toml", "-c FILE"]);
    f.fails("sourse", 2).says(&["'source'"]);
    std::fs::write(&f.file.path, b"name = 'caf\xe9'").unwrap();
    f.fails("source", 2).says(&["UTF-8"]);
}

#[test]
fn a_refused_login_or_certificate_is_named_and_not_tried_again() {
    let f = Fixture::with_items(&["dbo.item"]);
    let wrong_password = f.start_with("run", |command| command.env("MSSQL_PASSWORD", SECRET)).wait();
    wrong_password.exits(1).says(&["Login failed", "password"]).never_says(SECRET).never_says("trying again");

    f.file.copy("stranger.toml").set("sink.snowflake.private_key_file = 'stranger.p8'");
    let key = openssl::pkey::PKey::from_rsa(openssl::rsa::Rsa::generate(2048).unwrap()).unwrap();
    std::fs::write(f.directory.join("stranger.p8"), key.private_key_to_pem_pkcs8().unwrap()).unwrap();
    f.fails("sink -c stranger.toml", 1).says(&["cannot log in to Snowflake"]).never_says("trying again");

    let with_system_roots = || f.start_with("source --once", |command| command.env_remove("SSL_CERT_FILE")).wait();
    with_system_roots().exits(0);
    f.file.remove("source.ca_file");
    with_system_roots().exits(1).says(&["certificate is not trusted", "ca_file"]).never_says("trying again");
    f.file.set("source.trust_server_certificate = true");
    with_system_roots().exits(0);
    assert_eq!(f.briefs("dbo.item"), ["r 1|a", "r 2|b"]);
}

#[test]
fn a_table_that_cannot_be_read_is_named_with_the_statement_that_cures_it() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.source.execute("CREATE TABLE plain (id int PRIMARY KEY)");
    f.file.set("tables = [{name = 'dbo.item'}, {name = 'dbo.itme'}, {name = 'dbo.plain'}]");
    let refusal = f.fails("source", 1).says(&[
        "dbo.itme: no such table",
        "Did you mean `dbo.item`?",
        "dbo.plain: CDC is turned off",
    ]);
    assert_eq!(f.kafka.partitions(&f.topic("dbo.item")), 0);
    f.source.execute(refusal.after("Have a DBA run:\n"));
    f.file.set("tables = [{name = 'dbo.plain'}]");
    f.run("source --once");

    f.file.set("tables = [{name = 'dbo.item'}]");
    f.limit_rights(Access::ChangeFunction, &[]);
    f.fails("source", 1).says(&["dbo.item", "may not select it"]);
    f.source.execute(&format!("GRANT SELECT ON item TO {0}; ALTER ROLE cdc_readers DROP MEMBER {0}", f.name));
    f.fails("source", 1).says(&["dbo.item", "gating role"]);
    f.source.execute("EXEC sys.sp_cdc_disable_db");
    f.fails("source", 1).says(&["CDC is turned off for the database", "sp_cdc_enable_db"]);
}

#[test]
fn a_server_or_database_that_is_not_there_is_named_and_given_up_on_with_nothing_lost() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.run("source --once");
    f.source.execute("DELETE item WHERE id = 1");
    let port = free_port();
    let closed = format!("127.0.0.1:{port}");
    let cases = [
        ("source", format!("source.host = '127.0.0.1'\nsource.port = {port}"), ["SQL Server", &closed]),
        ("source", "source.database = 'absent'".to_owned(), ["absent", "Check database"]),
        ("source", format!("kafka.brokers = '{closed}'"), ["Kafka", &closed]),
        ("source", format!("registry.url = 'http://{closed}'"), ["registry", &closed]),
        ("sink", format!("kafka.brokers = '{closed}'"), ["Kafka", &closed]),
        ("sink", format!("registry.url = 'http://{closed}'"), ["registry", &closed]),
        ("sink", format!("sink.snowflake.url = 'http://{closed}'"), ["Snowflake", &closed]),
        ("sink", "sink.snowflake.database = 'ABSENT'".to_owned(), ["ABSENT", "database"]),
        ("tail dbo.item", format!("kafka.brokers = '{closed}'"), ["Kafka", &closed]),
    ];
    // Side by side, since each is patient for a while.
    let start = |(at, (command, setting, _)): (usize, &(&str, String, _))| {
        f.file.copy(&format!("{at}.toml")).set(setting);
        f.start(&format!("{command} -c {at}.toml"))
    };
    let processes: Vec<_> = cases.iter().enumerate().map(start).collect();
    for (process, (.., message)) in processes.into_iter().zip(&cases) {
        process.wait().exits(1).says(message).never_says(&f.stack.mssql_password);
    }
    f.run("run --once");
    f.assert_same("dbo.item");
}
