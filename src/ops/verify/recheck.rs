//! Decides whether each candidate key really differs, or only had a change in flight.
//!
//! Each round performs the four steps that the documentation of [`super`] describes and justifies. Keys that a round
//! cannot decide go into the next.

use std::{sync::Arc, time::Duration};

use super::{
    candidates::{self, Candidate, Candidates, RowDigest},
    catch_up::{self, CaughtUp, TopicEnd},
    compared_table::ComparedTable,
    events::{self, EventSummary},
    source_reader::SourceReader,
};
use crate::model::{
    Result,
    command::{RepairKeys, Request},
    cursor::Mode,
};

pub const ROUNDS: usize = 4;
/// How many more times undecided rows are read from the source after the last round, to see whether they change.
const EXTRA_READS: usize = 8;
/// Keeps each repair request well below Kafka's limit on the size of a record.
const KEYS_PER_REQUEST: usize = 100;

#[derive(Default)]
pub struct Rechecked {
    pub different: Candidates,
    /// The number of rows that agreed with their events, but changed too often to be matched with a read of the
    /// source.
    pub busy: u64,
    /// Why the pipeline could not catch up, if it could not. Some of `different` may then still be in flight.
    pub obstacle: Option<String>,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Equal,
    Different,
    Undecided,
}

/// Adds the verdicts on `candidates` to `rechecked`. Their source rows must have been read after `mark` was taken.
/// With `repair`, the source is first asked to publish their rows again.
pub async fn recheck(
    source: &Arc<SourceReader>,
    mut candidates: Candidates,
    mut mark: TopicEnd,
    repair: bool,
    rechecked: &mut Rechecked,
) -> Result<()> {
    let compared = &source.compared;
    for round in 0..ROUNDS {
        if candidates.is_empty() {
            break;
        }
        // A full-refresh table publishes no changes between refreshes, so it needs a new repair in every round.
        let repairs_now = repair && (round == 0 || compared.state.mode == Mode::FullRefresh);
        let requests = if repairs_now { repairs(compared, &candidates) } else { Vec::new() };
        let CaughtUp { mut reading, ends, obstacle } = catch_up::wait(compared, requests).await?;
        candidates::refresh_target(compared, &mut reading, &mut candidates).await?;
        if obstacle.is_some() || candidates.is_empty() {
            rechecked.obstacle = rechecked.obstacle.take().or(obstacle);
            rechecked.different.extend(candidates);
            return Ok(());
        }
        let maybe_swept = reading.state(&compared.state.target).await?.epoch != mark.epoch;
        drop(reading);

        let (keyless, is_repartitioned) = (compared.key().is_empty(), ends.len() != mark.offsets.len());
        let mut summaries = match keyless && compared.state.mode == Mode::FullRefresh {
            true => Default::default(),
            false => events::summarize(compared, &candidates, &mark, &ends).await?,
        };
        // CDC leaves text, ntext and image values out of a before image. In a table with no key, such an event cannot
        // be matched to the row that it removed.
        let has_unknown_deletes = keyless
            && ends.iter().zip(&mark.offsets).any(|(end, then)| end > then)
            && compared.columns.iter().any(|column| column.source_type().is_legacy_large());
        mark = catch_up::topic_end(compared).await?;
        for (key, now) in candidates::read_source(source, &candidates).await? {
            let mut candidate = candidates.remove(&key).expect("the source is read for every candidate");
            let summary = summaries.remove(&key).unwrap_or_default();
            // The cases in which a row can change without an event that was read above. A sweep removes rows
            // silently, and the refresh of a table with no key replaces them all. Net changes omit a row that was
            // inserted and deleted again.
            let is_absent = candidate.target.digest.rows == 0;
            let may_lack_events = is_repartitioned
                || has_unknown_deletes
                || maybe_swept && (keyless || is_absent)
                || compared.state.mode == Mode::NetChanges && is_absent && !summary.has_loaded_event;
            match judge(&candidate, now.digest, summary, may_lack_events) {
                Verdict::Equal => {}
                Verdict::Different => _ = rechecked.different.insert(key, candidate),
                Verdict::Undecided => {
                    candidate.is_busy |= summary.has_write || now.digest != candidate.source.digest;
                    candidate.source = now;
                    candidates.insert(key, candidate);
                }
            }
        }
    }
    look_for_writes(source, &mut candidates).await?;
    // An undecided row that was never written during all these rounds has been lost or corrupted in replication.
    for (key, candidate) in candidates {
        match candidate.is_busy {
            true => rechecked.busy += 1,
            false => _ = rechecked.different.insert(key, candidate),
        }
    }
    Ok(())
}

/// Reads the undecided rows a few more times at random intervals, and marks those that change as busy. A row that
/// alternates between two values may have shown the same one in every round.
async fn look_for_writes(source: &Arc<SourceReader>, candidates: &mut Candidates) -> Result<()> {
    for _ in 0..EXTRA_READS {
        if !source.finds_by_key() || candidates.values().all(|candidate| candidate.is_busy) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..200))).await;
        let found = candidates::read_source(source, candidates).await?;
        candidates
            .iter_mut()
            .for_each(|(key, candidate)| candidate.is_busy |= found[key].digest != candidate.source.digest);
    }
    Ok(())
}

/// Decides one key. `candidate` holds the source's row from before the catch-up and the target's row from after it.
/// `source_now` was read last of all.
fn judge(candidate: &Candidate, source_now: RowDigest, summary: EventSummary, may_lack_events: bool) -> Verdict {
    match summary {
        _ if candidate.target.digest == source_now => Verdict::Equal,
        EventSummary { matches_target: true, matches_source: true, .. } => Verdict::Equal,
        // The target agrees with an event, but nothing shows yet that the events carry the source's true values.
        EventSummary { matches_target: true, .. } => Verdict::Undecided,
        _ if may_lack_events => Verdict::Undecided,
        EventSummary { changed_copies: moved @ 1.., .. }
            if candidate.target.digest.rows.abs_diff(candidate.source.digest.rows) <= moved =>
        {
            Verdict::Undecided
        }
        EventSummary { changed_copies: 1.., .. } => Verdict::Different,
        // The sink has loaded an event for this key, yet the target holds neither that row nor a later one.
        EventSummary { has_loaded_event: true, .. } => Verdict::Different,
        _ if candidate.source.digest == source_now => Verdict::Different,
        // The source's row changed with no event so far. Net changes and watermarks do not publish every version.
        _ => Verdict::Undecided,
    }
}

/// The requests that make the source publish these keys' rows again.
fn repairs(compared: &ComparedTable, candidates: &Candidates) -> Vec<Request> {
    let keys: Vec<_> = candidates.keys().filter_map(|key| compared.key_parameters(key)).collect();
    let request =
        |values: &[_]| Request::Repair(RepairKeys { key: compared.shape.key.clone(), values: values.to_vec() });
    keys.chunks(KEYS_PER_REQUEST).map(request).collect()
}
