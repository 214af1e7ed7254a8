//! One seed's pipeline, with the steps that both generators take and the rule that they check after each.

use std::{cell::RefCell, time::Duration};

use fastrand::Rng;

use super::{
    checker, one_in, pick,
    remedy::{self, Remedy},
    table::{Mode, Table},
    writes::Writer,
};
use crate::harness::{Access, DEADLINE, Finished, Fixture, Process, Query, poll};

/// Selects every table of a scenario, under any name that it gets.
const PATTERN: &str = "{name = 'dbo.t*'}";
/// Each schema change of a table stops a run of its own.
const MOST_RUNS: usize = 12;
const DDL_RULES: [&str; 4] = [
    "",
    "sink.ddl = ['DDL INCLUDE OPTYPE (ALTER, DROP, RENAME) EVENTACTIONS (REPORT, SUSPEND)']",
    "sink.ddl = ['DDL INCLUDE ALL EVENTACTIONS (APPLY)']",
    "sink.ddl = ['DDL INCLUDE ALL EVENTACTIONS (APPLY)']\nsource.manage_capture_instances = true",
];

/// Prints what is done, and remembers the latest step, to say where the rule broke.
#[derive(Default)]
pub struct Script(RefCell<String>);

impl Script {
    pub fn note(&self, action: &str) {
        println!("{} {action:.600}", chrono::Utc::now().format("%T%.3f"));
    }

    pub fn step(&self, title: &str) {
        println!("-- {title}");
        self.0.replace(title.to_owned());
    }
}

/// A remedy that is given in words, such as a change to the pipeline file.
pub struct Mend {
    /// It is carried out only if an error holds one of these.
    pub cues: Vec<String>,
    /// Takes the place of the commands in that error.
    pub is_instead: bool,
    pub action: Box<dyn FnOnce(&mut Scenario)>,
}

pub struct Scenario {
    pub rng: Rng,
    pub script: Script,
    pub tables: Vec<Table>,
    pub mends: Vec<Mend>,
    pub hash_key: String,
    /// Each breach of the rule so far.
    pub faults: Vec<String>,
    service: Option<Process>,
    serial: u32,
    /// Chooses among remedies. It is apart from `rng`, so that a seed does the same whatever the product says.
    operator: Rng,
    pub f: Fixture,
}

impl Scenario {
    /// Even seeds load into Snowflake, and odd ones into SQL Server. `choose` may adjust each table.
    pub fn new(f: Fixture, seed: u64, modes: &[Mode], choose: impl Fn(usize, &mut Table)) -> Scenario {
        let (mut rng, into_sql_server) = (Rng::with_seed(seed), seed % 2 == 1);
        let f = if into_sql_server { f.into_sql_server() } else { f };
        let random = |(at, mode): (usize, &Mode)| {
            let mut table = Table::random(&mut rng, format!("dbo.t{at}"), *mode, into_sql_server);
            choose(at, &mut table);
            table
        };
        let mut s = Scenario {
            tables: modes.iter().enumerate().map(random).collect(),
            script: Script::default(),
            mends: Vec::new(),
            hash_key: String::new(),
            faults: Vec::new(),
            service: None,
            serial: 0,
            operator: rng.fork(),
            rng,
            f,
        };
        s.script.step(&format!("{}, into {}", s.f.name, if into_sql_server { "SQL Server" } else { "Snowflake" }));
        s.execute("ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON");
        (0..modes.len()).for_each(|at| s.writer(at).create());
        let rules = pick(&mut s.rng, &DDL_RULES);
        s.set(&format!("kafka.partitions = 2\n{rules}"));
        s.set_hash_key("pepper");
        s.write_entries();
        s
    }

    /// Has the product read CDC through the change function, as it does with few rights.
    pub fn limit_rights(&mut self) {
        self.script.note("the source logs in with the least rights");
        self.f.limit_rights(Access::ChangeFunction, &[]);
        self.execute(&format!(
            "GRANT SELECT ON SCHEMA::dbo TO {0}; GRANT VIEW CHANGE TRACKING ON SCHEMA::dbo TO {0}",
            self.f.name
        ));
    }

    pub fn execute(&self, sql: &str) {
        self.script.note(sql);
        self.f.source.execute(sql);
    }

    pub fn execute_in_target(&self, sql: &str) {
        self.script.note(&format!("in the target: {sql}"));
        self.f.target.execute(sql);
    }

    /// Lays TOML over the pipeline file.
    pub fn set(&self, toml: &str) {
        toml.lines().for_each(|line| self.script.note(&format!("in the file: {line}")));
        self.f.file.set(toml);
    }

    pub fn set_hash_key(&mut self, key: &str) {
        self.set(&format!("source.hash_key = '{key}'"));
        key.clone_into(&mut self.hash_key);
    }

    /// Makes the file's `[[tables]]` describe the tables as they are now.
    pub fn write_entries(&self) {
        self.set_entries(self.tables.iter().map(Table::entry));
    }

    pub fn set_entries(&self, entries: impl Iterator<Item = String>) {
        self.set(&format!("tables = [{PATTERN},\n{}]", entries.collect::<Vec<_>>().join(",\n")));
    }

    /// A random table of those that suit.
    pub fn victim(&mut self, suits: impl Fn(&Table) -> bool) -> usize {
        let suitable: Vec<usize> = (0..self.tables.len()).filter(|at| suits(&self.tables[*at])).collect();
        pick(&mut self.rng, &suitable)
    }

    pub fn writer(&mut self, at: usize) -> Writer<'_> {
        let Scenario { f, script, rng, tables, serial, .. } = self;
        Writer { source: &f.source, script, rng, table: &mut tables[at], serial }
    }

    /// A transaction or two on each table.
    pub fn write(&mut self) {
        for at in 0..self.tables.len() {
            (0..self.rng.usize(1..3)).for_each(|_| self.writer(at).transaction());
        }
    }

    pub fn on_cue(&mut self, cues: &[&str], action: impl FnOnce(&mut Scenario) + 'static) {
        let cues = cues.iter().map(|cue| (*cue).to_owned()).collect();
        self.mends.push(Mend { cues, is_instead: false, action: Box::new(action) });
    }

    /// Runs a command to its end, whatever its exit code.
    pub fn tailrace(&self, arguments: &str) -> Finished {
        let finished = self.f.start(arguments).wait();
        self.script.note(&format!("$ tailrace {arguments}  # exits {:?}", finished.code));
        last_words(&finished).lines().for_each(|line| self.script.note(&format!("    {line}")));
        finished
    }

    /// Starts `run` or `source`, which goes on until the next [`Scenario::settle`].
    pub fn serve(&mut self, command: &str) {
        self.script.note(&format!("$ tailrace {command} &"));
        let mut service = self.f.start(command);
        poll(DEADLINE, || (!service.is_running() || service.stderr().contains("source: reading")).then_some(()));
        self.service = Some(service);
    }

    /// Waits for something that the service should bring about, unless it stops a table or ends. False if neither came.
    pub fn await_service(&mut self, limit: Duration, has_come: impl Fn(&Scenario) -> bool) -> bool {
        let Some(mut service) = self.service.take() else { return true };
        let has_stopped =
            |log: String| [" ERROR ", "  tailrace ", "Have a DBA run"].iter().any(|sign| log.contains(sign));
        let came =
            poll(limit, || (!service.is_running() || has_stopped(service.stderr()) || has_come(self)).then_some(()));
        self.service = Some(service);
        came.is_some()
    }

    /// The rule for a running `run`. It finds a watermark's deletes only within the hour, so tables with those are left to `--once`.
    pub fn check_service(&mut self) {
        let is_prompt = |table: &Table| !table.mode.is_watermark() || table.keeps_keys;
        if !self.await_service(DEADLINE, |s| s.differences(is_prompt).next().is_none()) {
            self.record_differences("the service runs on, but", is_prompt);
        }
    }

    /// The rule for `run --once`: each stop's remedy is carried out, and once it exits with 0 every target must be right.
    pub fn settle(&mut self) {
        if let Some(service) = self.service.take() {
            self.script.note(&format!("the service ends  # exits {:?}", service.end().code));
        }
        let mut stop = String::new();
        for run in 0..MOST_RUNS {
            let finished = self.tailrace("run --once");
            if finished.code == Some(0) {
                self.mends.clear();
                return self.record_differences("`run --once` exits with 0, but", |_| true);
            }
            stop = last_words(&finished).to_owned();
            // A person may first try a plain restart, which must not pass over what was lost.
            if !(run == 0 && one_in(&mut self.operator, 4) || self.carry_out(&stop)) {
                return self.give_up(&format!("a stop has no remedy: {stop:.1500}"));
            }
        }
        self.give_up(&format!("{MOST_RUNS} runs with their remedies end in: {stop:.1500}"));
    }

    /// False if the message holds no remedy.
    fn carry_out(&mut self, message: &str) -> bool {
        let is_cued = |mend: &mut Mend| mend.cues.iter().any(|cue| message.contains(cue));
        let mends: Vec<Mend> = self.mends.extract_if(.., is_cued).collect();
        let remedies = if mends.iter().any(|mend| mend.is_instead) {
            Vec::new()
        } else {
            remedy::read(message, &mut self.operator)
        };
        let has_remedy = !mends.is_empty() || !remedies.is_empty();
        mends.into_iter().for_each(|mend| (mend.action)(self));
        for remedy in remedies {
            // One that fails is no fault in itself, since another may have done its work. The next run tells.
            match remedy {
                Remedy::Sql(sql) => self.script.note(&format!("{sql}  -- {:?}", self.f.source.try_query(&sql).err())),
                Remedy::Adopt(table) => {
                    self.table_named(&table).options.insert("adopt".to_owned(), true.into());
                    self.write_entries();
                }
                Remedy::DropTarget(table) => {
                    let target = self.table_named(&table).targets[0].clone();
                    self.execute_in_target(&format!("DROP TABLE IF EXISTS {target}"));
                }
                Remedy::Command(arguments) => {
                    let finished = self.tailrace(&arguments);
                    // It may be refused with a remedy of its own.
                    for next in remedy::read(last_words(&finished), &mut self.operator) {
                        if let Remedy::Command(arguments) = next {
                            self.tailrace(&arguments);
                        }
                    }
                }
            }
        }
        has_remedy
    }

    #[track_caller]
    fn table_named(&mut self, name: &str) -> &mut Table {
        self.tables
            .iter_mut()
            .find(|table| table.name == name)
            .unwrap_or_else(|| panic!("a remedy is for {name}, which is gone"))
    }

    fn differences(&self, wanted: impl Fn(&Table) -> bool) -> impl Iterator<Item = (usize, String)> {
        let tables = self.tables.iter().enumerate().filter(move |(_, table)| !table.is_broken && wanted(table));
        tables.filter_map(|(at, table)| Some((at, checker::compare(&self.f, table, &self.hash_key).err()?)))
    }

    fn record_differences(&mut self, situation: &str, wanted: impl Fn(&Table) -> bool) {
        for (at, difference) in self.differences(wanted).collect::<Vec<_>>() {
            let Table { mode, key, key_columns, write, .. } = self.tables[at];
            self.record(&format!("{situation} {difference} ({mode:?}, {key:?} key {key_columns:?}, {write:?})"));
            self.tables[at].is_broken = true;
        }
    }

    fn record(&mut self, fault: &str) {
        self.script.note(&format!("FAULT: {fault}"));
        self.faults.push(format!("* {}: {fault}", self.script.0.borrow()));
    }

    fn give_up(&mut self, fault: &str) {
        self.record(fault);
        self.tables.iter_mut().for_each(|table| table.is_broken = true);
    }

    /// Whether any table is left to check.
    pub fn can_go_on(&self) -> bool {
        self.tables.iter().any(|table| !table.is_broken)
    }

    /// Called at the end, and before a topic loses its records.
    pub fn check_leaks(&mut self) {
        for place in checker::leaks(&self.f) {
            if !self.faults.iter().any(|fault| fault.ends_with(&place)) {
                self.record(&format!("a withheld value is in {place}"));
            }
        }
    }

    pub fn finish(mut self) {
        self.script.step("at the end");
        self.check_leaks();
        assert!(self.faults.is_empty(), "{}", self.faults.join("\n"));
    }
}

/// The error with which a command has ended.
fn last_words(finished: &Finished) -> &str {
    let log = &finished.stderr;
    let start = log.starts_with("error: ").then_some(0).or_else(|| Some(log.find("\nerror: ")? + 1));
    start.map_or("", |start| &log[start..])
}
