//! Verifies one table: scans both sides, rechecks the keys that came out unequal, and repairs them if asked.

use std::sync::{Arc, Mutex};

use tracing::{info, warn};

use super::{
    candidates::{self, Candidate, Candidates},
    catch_up,
    compared_table::{ComparedTable, Sample},
    context::Context,
    counts,
    key_diff::{DifferingKeys, KeyDiff},
    recheck::{Rechecked, recheck},
    report::{Outcome, TableReport},
    source_reader::SourceReader,
};
use crate::{
    config::{TableOptions, Write},
    model::{
        Result, canonical::CanonicalRow, checkpoint::Checkpoint, command::Request, cursor::Mode, rejected::RejectedRow,
    },
    service::status::SnapshotProgress,
    sqlserver::capture,
    targets::{
        PolicyCheck,
        reading::{Reading, Which},
        state::TableState,
    },
};

/// Candidates are rechecked in batches of about this size, and the comparison stops after this many differences.
const MAX_KEYS: usize = 25_000;
const PROGRESS_EVERY: u64 = 1024;

pub async fn verify(
    context: Arc<Context>,
    options: TableOptions,
    (state, own): (TableState, Option<Checkpoint>),
    report: &mut TableReport,
) -> Result<()> {
    if state.write == Write::Append && state.shape.key.is_empty() {
        report.outcome = Outcome::Skipped;
        report.notes.push(
            "it is not compared: its changes are appended with no key, so the target does not tell which rows exist. \
             Set `key`, or another `target` and no `write`"
                .to_owned(),
        );
        return Ok(());
    }
    let source = SourceReader::new(ComparedTable::new(context.clone(), options, state, own).await?)?;
    let compared = &source.compared;
    if let left_out @ [_, ..] = &compared.left_out()[..] {
        report.notes.push(format!("not replicated, and so not compared: {}", left_out.join(", ")));
    }
    let unpublished = context.checkpoint(compared.name())?.rejected;
    let of_database = |row: &&RejectedRow| row.database.is_none() || row.database == context.database;
    for row in unpublished.rows().iter().chain(compared.state.rejected.rows()).filter(of_database) {
        report.notes.push(format!("the row with {} went to the dead letters: {}", row.key, row.cause));
    }
    let is_reloading =
        compared.state.tenants.iter().zip(&context.database).any(|(it, database)| !it.is_settled(database));
    let is_loading = is_reloading
        || compared.state.snapshot_from.is_some()
        || context.checkpoint(compared.name())?.snapshot.is_some();
    if is_loading && compared.state.mode != Mode::FullRefresh {
        catch_up::wait(compared, Vec::new()).await?;
    }
    let check = PolicyCheck { reads_values: !context.options.counts, ..PolicyCheck::default() };
    Reading::open(&context.pool).await?.check_policies(&compared.state, check).await?;
    if context.options.counts {
        return counts::compare(&source, report).await;
    }

    let rechecked = compare(&source, report).await?;
    if !rechecked.different.is_empty() {
        // A masking or row access policy would look just like differences, so look harder for one before reporting
        // any.
        let check = PolicyCheck { is_suspect: true, ..check };
        Reading::open(&context.pool).await?.check_policies(&compared.state, check).await?;
    }
    report.list(compared, &rechecked.different);
    let left = match context.options.repair && !rechecked.different.is_empty() {
        true => repair(&source, rechecked.different, report).await?,
        false => rechecked,
    };
    report.conclude(compared, left, context.options.repair);
    if report.outcome == Outcome::Different
        && compared.state.mode.is_cdc()
        && capture::job_activity(&context.server).await?.scans.is_none()
    {
        report.notes.push(
            "a capture job that has stopped would look like this too. With VIEW DATABASE STATE on the primary, \
             `verify` can check the job"
                .to_owned(),
        );
    }
    Ok(())
}

/// Scans both sides, then rechecks the unequal keys batch by batch.
async fn compare(source: &Arc<SourceReader>, report: &mut TableReport) -> Result<Rechecked> {
    let compared = &source.compared;
    let mut unequal = scan(source, report).await?;
    let (mut rechecked, mut waiting, mut mark) = (Rechecked::default(), Candidates::new(), None);
    loop {
        let keys = tokio::task::block_in_place(|| unequal.take(MAX_KEYS))?;
        let is_last = keys.is_empty();
        report.complete = is_last || rechecked.different.len() < MAX_KEYS;
        if !report.complete {
            break;
        }
        if !is_last {
            if mark.is_none() {
                mark = Some(catch_up::topic_end(compared).await?);
            }
            // Most changes that were in flight during a long scan have arrived by now. A second read of both sides
            // clears those keys without waiting for the pipeline.
            let mut candidates = keys.into_iter().map(|key| (key, Candidate::default())).collect();
            candidates::refresh_source(source, &mut candidates).await?;
            let mut reading = Reading::open(&compared.context.pool).await?;
            candidates::refresh_target(compared, &mut reading, &mut candidates).await?;
            waiting.extend(candidates);
        }
        if let Some(mark) = mark.take_if(|_| is_last || waiting.is_empty() || waiting.len() >= MAX_KEYS) {
            recheck(source, std::mem::take(&mut waiting), mark, false, &mut rechecked).await?;
        }
        if is_last {
            break;
        }
    }
    report.busy = rechecked.busy;
    Ok(rechecked)
}

#[derive(Default)]
struct Scan {
    diff: KeyDiff,
    source_rows: u64,
    target_rows: u64,
}

/// Reads both sides once, at the same time, and returns the keys whose rows were unequal.
async fn scan(source: &Arc<SourceReader>, report: &mut TableReport) -> Result<DifferingKeys> {
    let compared = &source.compared;
    let (context, table) = (compared.context.clone(), compared.name().clone());
    let fraction = context.options.sample.filter(|fraction| *fraction < 1.0 && source.finds_by_key());
    let sample = fraction.map(|fraction| compared.sample(fraction));
    report.sampled = sample.is_some();
    let estimate = (compared.live.estimated_rows as f64 * fraction.unwrap_or(1.0)) as u64;
    let scan = Arc::new(Mutex::new(Scan::default()));
    let lock = || scan.lock().expect("no panic while rows are summed");

    let shared = scan.clone();
    let add = move |row: &CanonicalRow| {
        let digest = row.digest();
        let mut scan = shared.lock().expect("no panic while rows are summed");
        scan.diff.add(row.key(), digest);
        if scan.source_rows % PROGRESS_EVERY == 0 {
            let progress = SnapshotProgress { rows: scan.source_rows, estimate: estimate.max(scan.source_rows) };
            context.status_store.update(&table, |status| status.snapshot = Some(progress));
        }
        scan.source_rows += 1;
    };
    let subtract = |row: &CanonicalRow| {
        let digest = row.digest();
        let mut scan = lock();
        scan.diff.subtract(row.key(), digest);
        scan.target_rows += 1;
    };
    let target = async {
        let mut reading = Reading::open(&compared.context.pool).await?;
        compared.read_target(&mut reading, sample.as_ref().map_or(Which::All, Sample::of_target), subtract).await
    };
    let read = tokio::try_join!(source.scan(sample.as_ref(), Arc::new(add)), target);
    compared.context.status_store.update(compared.name(), |status| status.snapshot = None);
    read?;
    let Scan { diff, source_rows, target_rows } = std::mem::take(&mut *lock());
    (report.source_rows, report.target_rows) = (source_rows, target_rows);
    diff.unequal()
}

/// Has the source publish the differing keys again, or reload the table where that would not be enough. Returns what
/// still differs afterwards.
async fn repair(source: &Arc<SourceReader>, mut different: Candidates, report: &mut TableReport) -> Result<Rechecked> {
    let (compared, mut left) = (&source.compared, Rechecked::default());
    let by_key = compared.state.write != Write::Replace
        && compared.lookup_keyset().is_some()
        && different.keys().all(|key| compared.key_parameters(key).is_some());
    let is_out_of_step = Reading::open(&compared.context.pool).await?.is_out_of_step(&compared.state.target).await?;
    if by_key && report.complete && !is_out_of_step {
        info!("{}: asking the source to publish {} keys again", compared.name(), different.len());
        let mark = catch_up::topic_end(compared).await?;
        different.values_mut().for_each(|candidate| candidate.is_busy = false);
        candidates::refresh_source(source, &mut different).await?;
        recheck(source, different, mark, true, &mut left).await?;
        report.busy += left.busy;
        return Ok(left);
    }
    let why = match () {
        () if is_out_of_step => "its target is not as the last load left it",
        () if by_key => "too many rows differ",
        () => "its rows cannot be looked up by key",
    };
    warn!("{}: {why}, so the source is asked to reload it", compared.name());
    report.notes.push(format!("{why}, so the repair is a reload"));
    left.obstacle = catch_up::wait(compared, vec![Request::Snapshot]).await?.obstacle;
    if left.obstacle.is_some() {
        return Ok(Rechecked { different, ..left });
    }
    compare(source, report).await
}
