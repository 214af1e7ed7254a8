//! A secret under the wrong key is not echoed, whoever complains of it.

use serde_json::Value as Json;

use crate::harness::{Finished, Fixture, Query, assert_holds};

const MISPLACED: &str = "Zq7misplaced0Xk4";

/// The dotted path of every key that the schema describes.
fn keys(path: &str, schema: &Json) -> Vec<String> {
    match schema["properties"].as_object().or(schema["items"]["properties"].as_object()) {
        Some(inner) => inner.iter().flat_map(|(key, schema)| keys(&format!("{path}{key}."), schema)).collect(),
        None => vec![path.trim_end_matches('.').to_owned()],
    }
}

fn run_with(f: &Fixture, command: &str, key: &str, value: &str) -> Finished {
    let file = f.file.copy("misplaced.toml");
    match key.strip_prefix("tables.") {
        Some("name") => file.set(&format!("tables = [{{name = '{value}'}}]")),
        Some(key) => file.table("dbo.item", &format!("{key} = '{value}'")),
        None => file.set(&format!("{key} = '{value}'")),
    }
    f.start_with(&format!("{command} -c misplaced.toml"), |command| command.env("MISPLACED", MISPLACED)).wait()
}

#[track_caller]
fn assert_silent_on(finished: &Finished, secret: &str, key: &str) {
    let output = format!("{}{}", finished.stdout, finished.stderr);
    assert!(!output.to_lowercase().contains(&secret.to_lowercase()), "{key}: {output}");
}

#[test]
fn no_key_of_the_file_prints_a_private_key() {
    let f = Fixture::new();
    let pem = std::fs::read_to_string(&f.stack.snowflake_private_key_file).unwrap();
    let substituted = format!("${{file:{}}}", f.stack.snowflake_private_key_file);
    // What is not refused as the file is read ends at this setting, before any server is asked.
    f.file.set("kafka.properties.'no.such.setting' = 1");
    let all = keys("", &serde_json::from_str(&f.run("schema").stdout).unwrap());
    assert!(all.len() > 80);
    for key in all {
        let finished = run_with(&f, "run", &key, &substituted).exits(2);
        pem.lines().skip(1).for_each(|line| assert_silent_on(&finished, line, &key));
    }
    let key = "sink.snowflake.private_key_file";
    run_with(&f, "sink", key, &substituted).says(&["`private_key_file`", "the path of the file"]);

    // Pasted, it shows by one line at most.
    for key in [key, "tables.name", "tables.mode", "sink.ddl"] {
        let finished = run_with(&f, "run", key, &format!("''{pem}''")).exits(2);
        pem.lines().skip(1).for_each(|line| assert_silent_on(&finished, line, key));
    }
}

#[test]
fn what_a_parser_a_library_or_a_server_says_of_a_substituted_value_has_the_variable_instead() {
    let f = Fixture::with_items(&["dbo.item"]);
    for (command, key) in [
        ("run", "source.poll_interval"),
        ("run", "source.read_only"),
        ("run", "source.ca_file"),
        ("check", "source.user"),
        ("check --sql", "source.database"),
        ("source --once --log-format json", "source.hostname_in_certificate"),
        ("source --once", "tables.name"),
        ("check", "tables.exclude_columns"),
        ("source --once --verbose", "tables.where"),
        ("source --once", "kafka.properties.'compression.type'"),
        ("check", "sink.snowflake.database"),
        ("sink --once", "sink.snowflake.private_key_file"),
    ] {
        let value = if key == "tables.where" { "id = ${MISPLACED}" } else { "${MISPLACED}" };
        let finished = run_with(&f, command, key, value);
        assert_silent_on(&finished, MISPLACED, key);
        assert_ne!(finished.code, Some(0), "{key}");
        assert_holds(&(finished.stdout + &finished.stderr), &["${MISPLACED}"]);
    }
    assert_silent_on(&f.run("status"), MISPLACED, "status");
    for key in ["kafka.brokers", "source.host", "registry.url", "source.ca_file", "source.poll_interval"] {
        let finished = run_with(&f, "source", key, &format!("sasl://me:{MISPLACED}@127.0.0.1:1")).exits(2);
        assert_silent_on(&finished, MISPLACED, key);
    }
}

#[test]
fn a_remedy_spells_the_substituted_names_that_the_server_knows() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.source.execute("CREATE TABLE uncaptured (id int PRIMARY KEY)");
    f.file.set("source.database = '${DATABASE}'\ntables = [{name = 'dbo.${TABLE}'}]");
    let run = || f.start_with("source --once", |it| it.env("DATABASE", &f.name).env("TABLE", "uncaptured")).wait();
    f.source.execute(run().exits(1).never_says("${").after("Have a DBA run:\n"));
    run().exits(0);
}
