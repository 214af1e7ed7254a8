//! What the checker has found.

use std::{collections::BTreeMap, fmt};

use crate::faults::rig::Table;

const EXAMPLES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    /// A committed change has no event.
    Lost,
    Doubled,
    /// An event follows a newer one for its key, or a key is in two partitions.
    Reordered,
    /// An event matches no committed change: it was rolled back, or its images do not belong together.
    Invented,
    /// An event is visible, though no committed checkpoint accounts for it.
    AbortedButVisible,
    DuplicateSeq,
    /// By a snapshot that ended, though the row existed throughout.
    RowMissed,
    /// Within one snapshot.
    RowReadTwice,
    /// A reload for a gap that we did not cause, or none for one that we did.
    WrongGap,
    /// A consumer that upserts and sweeps ends with another row than the source has.
    WrongInTopic,
    WrongInTarget,
}

const FLAWS: [Flaw; 11] = {
    use Flaw::*;
    [
        Lost,
        Doubled,
        Reordered,
        Invented,
        AbortedButVisible,
        DuplicateSeq,
        RowMissed,
        RowReadTwice,
        WrongGap,
        WrongInTopic,
        WrongInTarget,
    ]
};

#[derive(Default)]
pub struct Report {
    pub flaws: BTreeMap<Flaw, Vec<String>>,
    pub changes: usize,
    pub snapshot_rows: usize,
    pub lost_in_gaps: usize,
    /// Events that the broker holds and hides. They show that faults hit open transactions.
    pub aborted: usize,
    pub target_rows: usize,
}

impl Report {
    pub(super) fn add(&mut self, flaw: Flaw, table: &Table, what: impl fmt::Display) {
        self.flaws.entry(flaw).or_default().push(format!("{}: {what}", table.name));
    }

    pub fn counts(&self) -> Vec<(Flaw, usize)> {
        self.flaws.iter().map(|(flaw, cases)| (*flaw, cases.len())).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { changes, snapshot_rows, lost_in_gaps, aborted, target_rows, .. } = self;
        writeln!(f, "checked {changes} change events, {snapshot_rows} snapshot rows and {target_rows} target rows")?;
        writeln!(f, "{aborted} events were aborted and hidden, and {lost_in_gaps} changes fell into caused gaps")?;
        for flaw in FLAWS {
            let cases = self.flaws.get(&flaw).map_or(&[][..], Vec::as_slice);
            writeln!(f, "{:6} {flaw:?}", cases.len())?;
            cases.iter().take(EXAMPLES).try_for_each(|case| writeln!(f, "         {case:.300}"))?;
        }
        Ok(())
    }
}
