//! The pipeline file of a test.

use std::path::PathBuf;

use toml::{Table, Value};

use super::{Stack, target::WAREHOUSE};

/// Every change is written at once, and the next process to start reads it.
pub struct PipelineFile {
    pub path: PathBuf,
}

impl PipelineFile {
    pub(super) fn new(path: PathBuf, stack: &Stack, name: &str) -> PipelineFile {
        let Stack { mssql_host, mssql_port, mssql_user, mssql_ca_file, kafka_brokers, registry_url, .. } = stack;
        let Stack { snowflake_account, snowflake_user, snowflake_private_key_file, snowflake_url, .. } = stack;
        let text = format!(
            r#"name = "{name}"

[source]
host = "{mssql_host}"
port = {mssql_port}
database = "{name}"
user = "{mssql_user}"
password = "${{MSSQL_PASSWORD}}"
ca_file = '{mssql_ca_file}'

[[tables]]
name = "*"

[kafka]
brokers = "{kafka_brokers}"

[registry]
url = "{registry_url}"

[sink]
flush_interval = "100ms"

[sink.snowflake]
account = "{snowflake_account}"
user = "{snowflake_user}"
private_key_file = '{snowflake_private_key_file}'
warehouse = "{WAREHOUSE}"
database = "{}"
url = "{snowflake_url}"
"#,
            name.to_uppercase()
        );
        let file = PipelineFile { path };
        file.write(&text);
        file
    }

    pub fn text(&self) -> String {
        std::fs::read_to_string(&self.path).unwrap()
    }

    pub fn write(&self, text: &str) {
        std::fs::write(&self.path, text).unwrap();
    }

    /// Lays TOML over the file, such as `source.port = 1434`. A list replaces the old one.
    pub fn set(&self, toml: &str) {
        self.edit(|file| overlay(file, toml.parse().unwrap()));
    }

    /// Adds a `[[tables]]` entry, with options such as `deletes = 'remove'`.
    pub fn table(&self, name: &str, options: &str) {
        let mut entry: Table = options.parse().unwrap();
        entry.insert("name".to_owned(), name.into());
        self.edit(|file| file["tables"].as_array_mut().unwrap().push(entry.into()));
    }

    /// Takes out a section or a key, such as `sink` or `source.ca_file`.
    pub fn remove(&self, path: &str) {
        let mut keys = path.split('.');
        let last = keys.next_back().unwrap();
        self.edit(|file| _ = keys.fold(file, |table, key| table[key].as_table_mut().unwrap()).remove(last).unwrap());
    }

    /// A second file beside this one, for a process that is to differ. Pass it with `-c`.
    pub fn copy(&self, file_name: &str) -> PipelineFile {
        let copy = PipelineFile { path: self.path.with_file_name(file_name) };
        copy.write(&self.text());
        copy
    }

    fn edit(&self, change: impl FnOnce(&mut Table)) {
        let mut file: Table = self.text().parse().unwrap();
        change(&mut file);
        self.write(&file.to_string());
    }
}

fn overlay(base: &mut Table, top: Table) {
    for (key, value) in top {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(top)) => overlay(base, top),
            (_, value) => _ = base.insert(key, value),
        }
    }
}
