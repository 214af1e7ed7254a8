//! The self-test's report: one line for each check.
//!
//! Users attach it to bug reports, so it holds only Tailrace's own text, versions and error codes. A server's error
//! message may name hosts and logins, and so goes to the log instead.

use std::fmt;

use tracing::warn;

use crate::{
    model::{Code, Error, Result, probe::Untested},
    sqlserver::selftest::Unavailable,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Held,
    Failed,
    /// The server behaves otherwise than assumed, but Tailrace works either way.
    Differs,
    Skipped,
}

pub struct Report {
    heading: String,
    lines: Vec<Line>,
}

struct Line {
    check: String,
    verdict: Verdict,
    detail: String,
}

impl Report {
    pub(super) fn new(source: &str, target: impl fmt::Display) -> Report {
        Report {
            heading: format!("tailrace {}, from {source} to {target}", env!("CARGO_PKG_VERSION")),
            lines: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, check: impl Into<String>, verdict: Verdict, detail: impl Into<String>) {
        self.lines.push(Line { check: check.into(), verdict, detail: detail.into() });
    }

    pub(super) fn record(&mut self, check: &str, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.add(check, Verdict::Held, ""),
            Err(error) => self.add(check, Verdict::Failed, logged(check, &error)),
        }
    }

    pub(super) fn skip_unavailable(&mut self, check: impl Into<String>, Unavailable { reason, refusal }: &Unavailable) {
        let code = refusal.as_ref().map(|error| format!(" ({})", code_of(error).unwrap_or_default()));
        self.add(check, Verdict::Skipped, format!("{reason}{}", code.unwrap_or_default()));
    }

    pub(super) fn skip_untested(&mut self, untested: &[Untested]) {
        untested.iter().for_each(|(claim, reason)| self.add(*claim, Verdict::Skipped, *reason));
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.lines.iter().filter(|line| line.verdict == verdict).count()
    }

    pub fn verdict(&self) -> Result<()> {
        match self.count(Verdict::Failed) {
            0 => Ok(()),
            failed => Err(Error::process(format!("{failed} of the self-test's checks failed"))),
        }
    }
}

/// Logs the full error, and returns the part that is safe to put in the report.
pub(super) fn logged(check: &str, error: &Error) -> String {
    warn!("{check}: {error}");
    code_of(error).map_or("see the log".to_owned(), |code| format!("{code}: see the log"))
}

pub(super) fn code_of(error: &Error) -> Option<String> {
    Some(match error.code? {
        Code::SqlServer(number) | Code::Snowflake(number) => format!("error {number}"),
        Code::Kafka(number) => format!("Kafka error {number}"),
        Code::Kerberos(number) => format!("Kerberos error {number}"),
        Code::Registry(number) => format!("registry error {number}"),
        Code::NoRowMemory | Code::UnfitValue => return None,
    })
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Verdict::Held => "held",
            Verdict::Failed => "FAILED",
            Verdict::Differs => "differs",
            Verdict::Skipped => "skipped",
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.heading)?;
        for Line { check, verdict, detail } in &self.lines {
            writeln!(f, "{verdict:7}  {check}{}{detail}", if detail.is_empty() { "" } else { ": " })?;
        }
        let [held, failed, differs, skipped] =
            [Verdict::Held, Verdict::Failed, Verdict::Differs, Verdict::Skipped].map(|verdict| self.count(verdict));
        write!(f, "\n{held} held, {failed} failed, {differs} differ with no harm, {skipped} skipped")
    }
}
