//! The result of `verify`, as text and as JSON.

use std::fmt::{self, Write};

use indicatif::HumanCount;
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::{
    candidates::{Candidate, Candidates, Observed},
    compared_table::ComparedTable,
    recheck::Rechecked,
};
use crate::model::{
    Column, Error, Kind, Result, TableName,
    canonical::{Key, cells},
};

/// The text lists at most this many differences for each table. The JSON lists all.
const MAX_LISTED: usize = 100;

#[derive(Serialize)]
pub struct Report {
    /// Every table has been compared, and none differs.
    equal: bool,
    tables: Vec<TableReport>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Equal,
    Different,
    Repaired,
    Skipped,
    Failed,
}

#[derive(Default, Serialize)]
pub struct TableReport {
    /// Empty for a database that could not be compared at all.
    table: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    pub target: Option<String>,
    pub outcome: Outcome,
    pub source_rows: u64,
    pub target_rows: u64,
    pub sampled: bool,
    /// False if the comparison stopped early because it had found too many differences.
    pub complete: bool,
    /// The number of rows that changed too often to be decided. They do not count as differences.
    pub busy: u64,
    differences: Vec<Difference>,
    pub notes: Vec<String>,
    #[serde(serialize_with = "message")]
    error: Option<Error>,
}

#[derive(Serialize)]
struct Difference {
    kind: Mismatch,
    key: Map<String, Json>,
    columns: Vec<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    source: Map<String, Json>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    target: Map<String, Json>,
    repaired: bool,
    #[serde(skip)]
    canonical_key: Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Mismatch {
    Missing,
    Extra,
    Different,
    Duplicated,
}

fn message<S: serde::Serializer>(error: &Option<Error>, out: S) -> Result<S::Ok, S::Error> {
    error.as_ref().map(|error| &error.message).serialize(out)
}

impl Report {
    pub fn new(mut tables: Vec<TableReport>) -> Report {
        tables.sort_by(|a, b| (&a.table, &a.database).cmp(&(&b.table, &b.database)));
        Report { equal: tables.iter().all(|table| matches!(table.outcome, Outcome::Equal | Outcome::Repaired)), tables }
    }

    /// The command's outcome. If one table could not be compared and another differs, the failure decides the exit
    /// code.
    pub fn verdict(&self) -> Result<()> {
        if self.tables.iter().all(|table| table.outcome == Outcome::Skipped) {
            return Err(Error::process("no table could be compared"));
        }
        Error::combine(self.tables.iter().filter_map(|table| match table.outcome {
            Outcome::Different => Some(Error::new(Kind::Differs, format!("{} differs", table.subject()))),
            _ => table.error.clone().map(|error| error.at(table.subject())),
        }))
    }
}

impl TableReport {
    pub fn new(table: Option<&TableName>, database: Option<String>) -> Self {
        Self { table: table.map(TableName::to_string).unwrap_or_default(), database, complete: true, ..Self::default() }
    }

    fn subject(&self) -> String {
        match &self.database {
            Some(database) if self.table.is_empty() => database.clone(),
            Some(database) => format!("{} in {database}", self.table),
            None => self.table.clone(),
        }
    }

    pub fn fail(&mut self, error: Error) {
        (self.outcome, self.error) = (Outcome::Failed, Some(error));
    }

    pub fn note_obstacle(&mut self, obstacle: Option<String>) {
        self.notes.extend(obstacle.map(|obstacle| {
            format!("{obstacle}, so some of these differences may be changes that are still on their way")
        }));
    }

    pub fn list(&mut self, compared: &ComparedTable, different: &Candidates) {
        self.differences.extend(different.iter().map(|(key, candidate)| Difference::new(compared, key, candidate)));
    }

    /// Sets the table's outcome. `left` holds the keys that still differ. After a repair, every other listed key is
    /// marked as repaired.
    pub fn conclude(&mut self, compared: &ComparedTable, left: Rechecked, repairs: bool) {
        let Rechecked { different, obstacle, .. } = left;
        if repairs {
            // If the comparison stopped early, a key that is absent from `different` may not have been reached, so no
            // key can be called repaired.
            self.differences.retain(|listed| self.complete && !different.contains_key(&listed.canonical_key));
            self.differences.iter_mut().for_each(|listed| listed.repaired = true);
            self.list(compared, &different);
        }
        // Shorter keys first, which puts numbers in order.
        self.differences
            .sort_by(|a, b| (a.canonical_key.len(), &a.canonical_key).cmp(&(b.canonical_key.len(), &b.canonical_key)));
        if different.is_empty() {
            self.outcome = if self.differences.is_empty() { Outcome::Equal } else { Outcome::Repaired };
            return;
        }
        self.outcome = Outcome::Different;
        match obstacle {
            Some(obstacle) if repairs => self
                .notes
                .push(format!("{obstacle}. The repair has been requested, and will run when replication resumes")),
            None if repairs => self.notes.push(
                "some rows still differ after the repair. Delete those rows from the target by hand, and repair \
                 again. A value that differs even then is being altered between the source and the target"
                    .to_owned(),
            ),
            obstacle => self.note_obstacle(obstacle),
        }
    }

    fn headline(&self) -> String {
        let (source, target) = (HumanCount(self.source_rows), HumanCount(self.target_rows));
        let rows = match () {
            () if self.sampled => format!("in a sample of {source} rows of the source and {target} of the target"),
            () if self.source_rows == self.target_rows => format!("{source} rows"),
            () => format!("{source} rows in the source and {target} in the target"),
        };
        let mut parts = vec![match self.outcome {
            Outcome::Equal => format!("equal, {rows}"),
            Outcome::Different => format!("DIFFERENT, {rows}"),
            Outcome::Repaired => format!("repaired, {rows}"),
            Outcome::Skipped => "skipped".to_owned(),
            Outcome::Failed => "FAILED".to_owned(),
        }];
        for kind in [Mismatch::Missing, Mismatch::Extra, Mismatch::Different, Mismatch::Duplicated] {
            let count = self.differences.iter().filter(|difference| difference.kind == kind).count();
            parts.extend((count > 0).then(|| format!("{} {kind}", HumanCount(count as u64))));
        }
        parts.extend((!self.complete).then(|| "stopped looking for more".to_owned()));
        parts.extend(
            (self.busy > 0).then(|| format!("{} kept changing, and match their events", HumanCount(self.busy))),
        );
        parts.join("; ")
    }
}

impl Difference {
    fn new(compared: &ComparedTable, key: &Key, Candidate { source, target, .. }: &Candidate) -> Self {
        let kind = match (source.digest.rows, target.digest.rows) {
            (ours, theirs) if ours > theirs => Mismatch::Missing,
            (0, _) => Mismatch::Extra,
            (ours, theirs) if ours == theirs => Mismatch::Different,
            _ if compared.key().is_empty() => Mismatch::Extra,
            _ => Mismatch::Duplicated,
        };
        let name = |index: usize| {
            let column = &compared.columns[index];
            let id = if column.holds_base_type() { column.id } else { column.source_id() };
            compared.state.shape.column(id).expect("a companion has its column").name.clone()
        };
        let differs =
            |index: &usize| kind == Mismatch::Different && source.cell_hashes[*index] != target.cell_hashes[*index];
        let is_shown = |column: &Column| !column.is_companion() || column.holds_base_type();
        let all = || (0..compared.columns.len()).filter(|index| is_shown(&compared.columns[*index]));
        let values = |found: &Observed| {
            let shown = all().filter(|index| kind != Mismatch::Different || differs(index));
            shown.filter_map(|index| Some((name(index), found.values.get(index)?.clone().into()))).collect()
        };
        Self {
            kind,
            key: (0..compared.key().len()).zip(cells(key)).map(|(index, cell)| (name(index), cell.into())).collect(),
            columns: all().filter(differs).map(name).collect(),
            source: values(source),
            target: values(target),
            repaired: false,
            canonical_key: key.clone(),
        }
    }
}

/// Formats `name = value` pairs. Control characters are escaped, so that a row's data cannot drive the terminal.
fn pairs(values: &Map<String, Json>) -> String {
    let pair = |(name, value): (&String, &Json)| match value.as_str() {
        Some(text) if text.parse::<f64>().is_ok_and(f64::is_finite) => format!("{} = {text}", name.escape_debug()),
        Some(text) => format!("{} = {text:?}", name.escape_debug()),
        None => format!("{} = NULL", name.escape_debug()),
    };
    values.iter().map(pair).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:10}  {}", self.kind, if self.key.is_empty() { "a row".to_owned() } else { pairs(&self.key) })?;
        if !self.columns.is_empty() {
            write!(f, "  in {}", self.columns.join(", ").escape_debug())?;
        }
        f.write_str(if self.repaired { "  (repaired)" } else { "" })?;
        let mut sides =
            [("source", &self.source), ("target", &self.target)].into_iter().filter(|(_, values)| !values.is_empty());
        sides.try_for_each(|(side, values)| write!(f, "\n    {side}: {}", pairs(values)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The databases in which a table is equal share one line.
        let is_plain = |it: &TableReport| {
            it.database.is_some() && it.outcome == Outcome::Equal && it.notes.is_empty() && it.busy == 0
        };
        let mut tables: Vec<&TableReport> = self.tables.iter().collect();
        tables.sort_by_key(|it| (&it.table, is_plain(it)));
        let is_alike =
            |one: &&TableReport, other: &&TableReport| one.table == other.table && is_plain(one) && is_plain(other);
        for (index, alike) in tables.chunk_by(is_alike).enumerate() {
            let table = alike[0];
            if index > 0 {
                f.write_char('\n')?;
            }
            if alike.len() > 1 {
                let rows = HumanCount(alike.iter().map(|it| it.source_rows).sum());
                let sample = if table.sampled { "a sample of " } else { "" };
                write!(f, "{}: equal in {} databases, {sample}{rows} rows", table.table, alike.len())?;
                continue;
            }
            write!(f, "{}: {}", table.subject(), table.headline())?;
            table.differences.iter().take(MAX_LISTED).try_for_each(|difference| write!(f, "\n  {difference}"))?;
            if table.differences.len() > MAX_LISTED {
                write!(f, "\n  and {} more, which --json lists", table.differences.len() - MAX_LISTED)?;
            }
            table.notes.iter().try_for_each(|note| write!(f, "\n  note: {note}"))?;
        }
        Ok(())
    }
}
