//! A fixture whose pipeline reads several databases.

use serde_json::Value as Json;

use crate::harness::{DEADLINE, Fixture, Query, Source, line, poll, quoted, target_name, wait_for};

pub struct Tenants {
    pub f: Fixture,
    /// Each database, with the name that it has in the target.
    pub all: Vec<(String, Source)>,
    created: usize,
}

impl Tenants {
    /// `set_up` creates each database's tables.
    pub fn new(f: Fixture, count: usize, set_up: impl Fn(&Source)) -> Tenants {
        f.file.remove("source.database");
        f.file.set(&format!("source.databases = ['{}_t*']", f.name));
        let mut tenants = Tenants { f, all: Vec::new(), created: 0 };
        (0..count).for_each(|_| set_up(tenants.add()));
        tenants
    }

    /// Each database has `dbo.item`, with the same two keys.
    pub fn with_items(f: Fixture, count: usize) -> Tenants {
        Tenants::new(f, count, |source| source.create_items("dbo.item"))
    }

    pub fn add(&mut self) -> &Source {
        let name = self.name(self.created);
        self.created += 1;
        self.all.push((name.clone(), Source::new(&self.f.stack, &name, "")));
        &self.all.last().unwrap().1
    }

    pub fn name(&self, index: usize) -> String {
        format!("{}_t{index}", self.f.name)
    }

    pub fn source(&self, index: usize) -> &Source {
        &self.all.iter().find(|(name, _)| *name == self.name(index)).unwrap().1
    }

    pub fn execute_everywhere(&self, sql: &str) {
        self.all.iter().for_each(|(_, source)| source.execute(sql));
    }

    /// The live rows of one database in the target, in order.
    pub fn loaded(&self, name: &str, table: &str, columns: &str) -> Result<Vec<String>, String> {
        let select = format!(
            "SELECT {columns} FROM {} WHERE _TR_DELETED = 'false' AND _TR_DATABASE = '{name}'",
            target_name(table)
        );
        let mut rows: Vec<String> = self.f.target.try_query(&select)?.1.iter().map(line).collect();
        rows.sort();
        Ok(rows)
    }

    fn compare(&self, (name, source): &(String, Source), table: &str) -> Result<(), String> {
        let (columns, rows) = source.try_query(&format!("SELECT * FROM {}", quoted(table)))?;
        let mut expected: Vec<String> = rows.iter().map(line).collect();
        expected.sort();
        let found = self.loaded(name, table, &columns.join(", "))?;
        if found == expected {
            Ok(())
        } else {
            Err(format!("{table} of {name}:\nsource {:.900}\ntarget {:.900}", expected.join(" "), found.join(" ")))
        }
    }

    #[track_caller]
    pub fn assert_same(&self, table: &str) {
        if let Err(difference) = self.all.iter().try_for_each(|tenant| self.compare(tenant, table)) {
            panic!("{difference}");
        }
    }

    #[track_caller]
    pub fn wait_until_same(&self, table: &str) {
        poll(DEADLINE, || self.all.iter().try_for_each(|tenant| self.compare(tenant, table)).ok());
        self.assert_same(table);
    }

    #[track_caller]
    pub fn wait_for_rows(&self, index: usize, table: &str, columns: &str, rows: &[&str]) {
        let look = || self.loaded(&self.name(index), table, columns);
        poll(DEADLINE, || look().ok().filter(|found| found == rows));
        assert_eq!(look().unwrap(), rows);
    }

    pub fn topic(&self, table: &str) -> String {
        format!("{}.databases.{table}", self.f.name)
    }

    /// How many rows each database has published in snapshots.
    pub fn snapshot_rows(&self, table: &str) -> Vec<usize> {
        let events = self.f.kafka.read(&self.topic(table));
        let of = |name: &str| events.iter().filter(|event| event.op() == "r" && event["source"]["db"] == name).count();
        self.all.iter().map(|(name, _)| of(name)).collect()
    }

    /// Waits until `status` shows the database in this state, and returns its line.
    #[track_caller]
    pub fn wait_for_state(&self, index: usize, state: &str) -> Json {
        wait_for(&format!("database {index} is {state}"), || {
            let status: Json = serde_json::from_str(&self.f.run("status --json").stdout).unwrap();
            let mut lines = status["services"][0]["databases"].as_array()?.iter();
            lines.find(|line| line["database"] == self.name(index) && line["state"] == state).cloned()
        })
    }
}

pub fn track(source: &Source, table: &str, columns: &str) {
    let _ = source.try_query("ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON");
    source.execute(&format!("CREATE TABLE {table} ({columns}); ALTER TABLE {table} ENABLE CHANGE_TRACKING"));
}
