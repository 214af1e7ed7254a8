//! The writes that the self-test makes to every table, step by step. After each step the pipeline catches up, and
//! each target is compared with the expected rows.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use tracing::{info, warn};

use super::{
    expected::{self, Expected, Row},
    report::{Report, Verdict, logged},
    tables::{Table, Tables},
    worker::{CATCH_UP_TIMEOUT, Workers},
};
use crate::{
    config::Pipeline,
    model::{Error, Result},
    ops::verify::{self, Options},
    sqlserver::selftest::{Scratch, samples::Sample, workload::TestTable},
    targets::SessionPool,
};

const ROWS_PER_WRITE: i32 = 20;
const WRITE_EVERY: Duration = Duration::from_millis(200);
const VERIFY: &str = "`verify` finds the target equal to the source";

#[derive(Clone, Copy)]
enum Step {
    Snapshot,
    Changes,
    KeyShift,
    SchemaChange,
    Kill,
}

const LATER_STEPS: [(Step, &str); 3] = [
    (Step::KeyShift, "Adding 1 to every key loses no row"),
    (Step::SchemaChange, "An added column arrives, with its default in old rows"),
    (Step::Kill, "A kill in the middle of writes loses and doubles nothing"),
];

/// A set of [`super::tables::ReadMode`] titles.
type ModeTitles = BTreeSet<&'static str>;

pub struct Scenario<'a> {
    pipeline: &'a Pipeline,
    scratch: &'a mut Scratch,
    pool: &'a SessionPool,
    workers: &'a Workers<'a>,
    tables: Tables,
    expected: Expected,
    /// The default of the column `added`, once the schema change has added it.
    default: Option<i32>,
    /// For each sample's index, the modes in which one of its values arrived changed.
    corrupted: BTreeMap<usize, ModeTitles>,
}

impl<'a> Scenario<'a> {
    pub fn new(
        pipeline: &'a Pipeline,
        scratch: &'a mut Scratch,
        pool: &'a SessionPool,
        workers: &'a Workers<'a>,
        tables: Tables,
    ) -> Self {
        let (expected, corrupted) = Default::default();
        Scenario { pipeline, scratch, pool, workers, tables, expected, default: None, corrupted }
    }

    pub async fn run(mut self, report: &mut Report) {
        let mut wrong = self.run_step(Step::Snapshot).await;
        if wrong.as_ref().is_ok_and(ModeTitles::is_empty) {
            wrong = self.run_step(Step::Changes).await;
        }
        let failure = wrong.as_ref().err().map(|error| logged("The first rows arrive", error));
        for Table { mode, .. } in &self.tables.tables {
            match &failure {
                Some(failure) => report.add(mode.check(), Verdict::Failed, failure),
                None if wrong.as_ref().is_ok_and(|wrong| wrong.contains(mode.title)) => {
                    report.add(mode.check(), Verdict::Failed, "the rows differ")
                }
                None => report.add(mode.check(), Verdict::Held, ""),
            }
        }
        let (has_loaded, mut is_passing) = (wrong.is_ok(), wrong.is_ok_and(|wrong| wrong.is_empty()));
        for (step, check) in LATER_STEPS {
            if !is_passing {
                report.add(check, Verdict::Skipped, "an earlier step failed");
                continue;
            }
            let wrong = self.run_step(step).await;
            is_passing = wrong.as_ref().is_ok_and(ModeTitles::is_empty);
            match wrong {
                Ok(wrong) if !is_passing => {
                    report.add(check, Verdict::Failed, format!("the rows differ by {}", list(&wrong)))
                }
                outcome => report.record(check, outcome.map(drop)),
            }
        }
        if has_loaded {
            self.report_types(report);
            report.record(VERIFY, self.verify().await);
        }
    }

    fn report_types(&self, report: &mut Report) {
        for (index, Sample { sql_type, caveat, .. }) in self.tables.samples.iter().enumerate() {
            let check = format!("{sql_type} arrives exact");
            match (self.corrupted.get(&index), caveat) {
                (Some(modes), _) => {
                    report.add(check, Verdict::Failed, format!("a value is changed by {}", list(modes)))
                }
                _ if !self.tables.tables.iter().any(|table| table.source.sampled.contains(&index)) => {}
                (None, Some(caveat)) => report.add(check, Verdict::Skipped, format!("it held, but {caveat}")),
                (None, None) => report.add(check, Verdict::Held, ""),
            }
        }
    }

    async fn verify(&self) -> Result<()> {
        let options = Options {
            databases: Default::default(),
            repair: false,
            values: true,
            counts: false,
            sample: None,
            wait: Some(Duration::from_secs(10)),
        };
        let found = verify::verify(self.pipeline, None, options).await?;
        found.verdict().inspect_err(|_| warn!("{:.4000}", found.to_string()))
    }

    /// Makes the step's writes and lets the pipeline catch up. Returns the modes whose targets then have wrong rows.
    async fn run_step(&mut self, step: Step) -> Result<ModeTitles> {
        info!("selftest: {}", ["snapshots", "changes", "a key shift", "a schema change", "a kill"][step as usize]);
        self.write(step).await?;
        self.workers.catch_up().await?;
        let (Tables { samples, tables }, mut wrong) = (&self.tables, ModeTitles::new());
        let compared = tables.iter().map(|table| expected::compare(self.pool, &table.source, samples, &self.expected));
        for (table, differences) in tables.iter().zip(futures_util::future::try_join_all(compared).await?) {
            wrong.extend(differences.has_wrong_rows.then_some(table.mode.title));
            for sample in differences.corrupted_samples {
                self.corrupted.entry(sample).or_default().insert(table.mode.title);
            }
        }
        Ok(wrong)
    }

    async fn write(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Snapshot => self.insert_samples().await,
            Step::Changes => {
                self.insert_samples().await?;
                // One row gets new values, one must keep its large values through an update, and one is deleted.
                let (changed, kept, deleted) = (1, 4, 2);
                self.on_each_table(|table, samples| table.update_samples(changed, 1, samples, 3)).await?;
                self.expected.insert(changed, Row { value: Some(3), note: Some(1), added: None });
                self.on_each_table(|table, _| table.update_and_delete(kept, 2, deleted)).await?;
                self.expected.entry(kept).and_modify(|row| row.note = Some(2));
                self.expected.remove(&deleted);
                Ok(())
            }
            Step::KeyShift => {
                self.expected = self.expected.iter().map(|(id, row)| (id + 1, *row)).collect();
                self.on_each_table(|table, _| table.shift_keys()).await
            }
            Step::SchemaChange => {
                let (default, updated, above_id) = (7, 8, 6);
                self.default = Some(default);
                for (id, row) in &mut self.expected {
                    row.added = Some(if *id > above_id { updated } else { default });
                }
                self.on_each_table(|table, _| table.add_column(default)).await?;
                self.on_each_table(|table, _| table.update_added_column(updated, above_id)).await
            }
            Step::Kill => {
                let workers = self.workers;
                workers.start(false).await?;
                let written = tokio::select! {
                    ended = workers.ended() => Some(ended.and(Err(Error::process("the pipeline ended by itself")))),
                    written = tokio::time::timeout(CATCH_UP_TIMEOUT, self.write_until_loading()) => written.ok(),
                };
                match written {
                    Some(written) => written?,
                    None => return Err(workers.time_out().await),
                }
                workers.kill().await;
                self.insert_plain().await
            }
        }
    }

    /// Keeps inserting rows until the first table's target has received some of them. It returns right after an
    /// insert, so the kill that follows finds changes in flight.
    async fn write_until_loading(&mut self) -> Result<()> {
        let before = self.expected.len();
        loop {
            let Tables { samples, tables } = &self.tables;
            let loaded = expected::compare(self.pool, &tables[0].source, samples, &self.expected).await?.rows;
            self.insert_plain().await?;
            if loaded > before {
                return Ok(());
            }
            tokio::time::sleep(WRITE_EVERY).await;
        }
    }

    fn next_ids(&self, count: i32) -> Range<i32> {
        let first = self.expected.last_key_value().map_or(1, |(id, _)| id + 1);
        first..first + count
    }

    /// Inserts a row for each index into the samples' values, and one more in which every sample is NULL.
    async fn insert_samples(&mut self) -> Result<()> {
        let values = self.tables.samples.iter().map(|sample| sample.values.len()).max().unwrap_or(0);
        // One statement for each row. In a VALUES list of several rows, SQL Server would convert a column's values to
        // one common type.
        for (value, id) in self.next_ids(values as i32 + 1).enumerate() {
            self.on_each_table(|table, samples| table.insert_samples(id, samples, value)).await?;
            self.expected.insert(id, Row { value: Some(value), ..Row::default() });
        }
        Ok(())
    }

    async fn insert_plain(&mut self) -> Result<()> {
        let ids = self.next_ids(ROWS_PER_WRITE);
        self.expected.extend(ids.clone().map(|id| (id, Row { value: None, note: Some(id), added: self.default })));
        self.on_each_table(|table, _| table.insert_plain(ids.clone())).await
    }

    async fn on_each_table(&mut self, statement: impl Fn(&TestTable, &[Sample]) -> String) -> Result<()> {
        for table in &self.tables.tables {
            self.scratch.execute(&statement(&table.source, &self.tables.samples)).await?;
        }
        Ok(())
    }
}

fn list(modes: &ModeTitles) -> String {
    Vec::from_iter(modes.iter().copied()).join(", ")
}
