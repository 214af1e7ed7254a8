//! The keys that may differ, each with the rows last read for it from the source and from the target.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use twox_hash::XxHash64;

use super::{compared_table::ComparedTable, source_reader::SourceReader};
use crate::{
    model::{
        Result,
        canonical::{CanonicalRow, Key, cells},
    },
    targets::reading::{Reading, Which},
};

/// `--values` truncates longer values.
const SHOWN_CHARS: usize = 200;

pub type Candidates = HashMap<Key, Candidate>;

#[derive(Default)]
pub struct Candidate {
    pub source: Observed,
    pub target: Observed,
    /// The row has been written since it became a candidate.
    pub is_busy: bool,
}

/// The number of rows with one key, and the sum of their hashes. The default stands for no row.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct RowDigest {
    pub rows: u64,
    sum: u64,
}

/// What one side holds for a key.
#[derive(Default)]
pub struct Observed {
    pub digest: RowDigest,
    /// A hash of each cell, which is enough to name the columns that differ without keeping large values.
    pub cell_hashes: Vec<u32>,
    /// Filled only under `--values`.
    pub values: Vec<Option<String>>,
}

impl RowDigest {
    pub fn of(row: &CanonicalRow) -> RowDigest {
        RowDigest { rows: 1, sum: row.digest() }
    }
}

impl Observed {
    fn add(&mut self, row: &CanonicalRow, with_values: bool) {
        self.digest = RowDigest { rows: self.digest.rows + 1, sum: self.digest.sum.wrapping_add(row.digest()) };
        let hash = |cell: Option<&str>| cell.map_or(0, |text| XxHash64::oneshot(0, text.as_bytes()) as u32);
        self.cell_hashes = cells(row.bytes()).map(hash).collect();
        if with_values {
            let shown = |text: &str| match text.char_indices().nth(SHOWN_CHARS) {
                Some((cut, _)) => format!("{}…", &text[..cut]),
                None => text.to_owned(),
            };
            self.values = cells(row.bytes()).map(|cell| cell.map(shown)).collect();
        }
    }
}

/// Whether scanning the table costs less than looking up each key. A view or query has no row estimate, and so never
/// prefers a scan.
fn prefers_scan(compared: &ComparedTable, candidates: &Candidates) -> bool {
    candidates.len() > 1000 && (1..candidates.len() as u64 * 4).contains(&compared.live.estimated_rows)
}

/// Reads what the source holds now for each candidate.
pub async fn read_source(source: &Arc<SourceReader>, candidates: &Candidates) -> Result<HashMap<Key, Observed>> {
    let found: HashMap<Key, Observed> = candidates.keys().map(|key| (key.clone(), Observed::default())).collect();
    let (found, with_values) = (Arc::new(Mutex::new(found)), source.compared.context.options.values);
    let shared = found.clone();
    let visitor = move |row: &CanonicalRow| {
        if let Some(found) = shared.lock().expect("no panic while rows are kept").get_mut(row.key()) {
            found.add(row, with_values);
        }
    };
    match prefers_scan(&source.compared, candidates) {
        true => source.scan(None, Arc::new(visitor)).await?,
        false => source.find(&candidates.keys().collect::<Vec<_>>(), Arc::new(visitor)).await?,
    }
    Ok(std::mem::take(&mut *found.lock().expect("no panic while rows are kept")))
}

pub async fn refresh_source(source: &Arc<SourceReader>, candidates: &mut Candidates) -> Result<()> {
    for (key, found) in read_source(source, candidates).await? {
        candidates.entry(key).or_default().source = found;
    }
    Ok(())
}

/// Reads the candidates from the target again, and drops those for which it now matches the source's last read.
pub async fn refresh_target(
    compared: &ComparedTable,
    reading: &mut Reading<'_>,
    candidates: &mut Candidates,
) -> Result<()> {
    let by_key = compared.target_finds_by_key() && !prefers_scan(compared, candidates);
    let keys: Vec<Key> = candidates.keys().filter(|_| by_key).cloned().collect();
    let keys: Vec<Vec<Option<&str>>> = keys.iter().map(|key| cells(key).collect()).collect();
    candidates.values_mut().for_each(|candidate| candidate.target = Observed::default());
    let which = if by_key { Which::Keys(&keys) } else { Which::All };
    let keep = |row: &CanonicalRow| {
        if let Some(candidate) = candidates.get_mut(row.key()) {
            candidate.target.add(row, compared.context.options.values);
        }
    };
    compared.read_target(reading, which, keep).await?;
    candidates.retain(|_, candidate| candidate.source.digest != candidate.target.digest);
    Ok(())
}
