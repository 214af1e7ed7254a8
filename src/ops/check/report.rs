//! The findings of `check`, as they are collected and printed.

use std::fmt;

use crate::model::{
    Error, Kind, Result, TableName,
    finding::{Finding, Severity},
    layout::commands_on_own_lines,
};

#[derive(Default)]
pub struct Report {
    /// Each finding with its subject: a table, a server or a section of the pipeline file.
    pub(super) findings: Vec<(String, Finding)>,
    /// Some problem is in the pipeline file itself, which makes the exit code 2.
    pub(super) has_usage_error: bool,
}

impl Report {
    pub(super) fn add(&mut self, subject: impl fmt::Display, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings.into_iter().map(|finding| (subject.to_string(), finding)));
    }

    /// Reports that a table is stopped, and removes its `ok` line. Several checks can find the same stop, so the
    /// reason is added only if the table has no blocking finding yet.
    pub(super) fn add_stop(&mut self, table: &TableName, reason: String) {
        let subject = table.to_string();
        let is_known = self.findings.iter().any(|(about, finding)| *about == subject && finding.blocks());
        self.findings.retain(|(about, finding)| *about != subject || finding.severity != Severity::Ok);
        self.add(subject, (!is_known).then(|| Finding::problem(reason)));
    }

    /// Returns the value, or records the error as a problem so that the other checks can go on.
    pub(super) fn attempt<T>(&mut self, subject: impl fmt::Display, outcome: Result<T>) -> Option<T> {
        let failed = |error: Error| {
            self.has_usage_error |= error.kind == Kind::Usage;
            self.add(subject, [Finding::problem(error)]);
        };
        outcome.map_err(failed).ok()
    }

    /// Records a check's findings, or its error.
    pub(super) fn add_outcome(&mut self, subject: &str, outcome: Result<Vec<Finding>>) {
        let findings = self.attempt(subject, outcome);
        self.add(subject, findings.into_iter().flatten());
    }

    pub fn verdict(&self) -> Result<()> {
        let kind = if self.has_usage_error { Kind::Usage } else { Kind::Process };
        match self.findings.iter().filter(|(_, finding)| finding.blocks()).count() {
            0 => Ok(()),
            1 => Err(Error::new(kind, "a problem blocks the pipeline")),
            several => Err(Error::new(kind, format!("{several} problems block the pipeline"))),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|(subject, finding)| {
            let label = match finding.severity {
                Severity::Ok => "ok",
                Severity::Note => "note",
                Severity::Problem => "PROBLEM",
            };
            writeln!(
                f,
                "{label:9}{subject}: {}",
                commands_on_own_lines(&finding.to_string()).replace('\n', "\n         ")
            )
        })
    }
}
