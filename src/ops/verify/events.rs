//! Reads the events that were published during a recheck, and summarizes them for each candidate key.

use std::collections::HashMap;

use rdkafka::{Message, message::BorrowedMessage};

use super::{
    candidates::{Candidates, RowDigest},
    catch_up::TopicEnd,
    compared_table::ComparedTable,
};
use crate::{
    format::avro::event::{Event, Op},
    kafka::reader::{Reader, Until},
    model::{
        Result,
        canonical::{CanonicalRow, Key},
    },
};

/// What the events of one key show.
#[derive(Clone, Copy, Default)]
pub struct EventSummary {
    /// At least one event is below the offsets that the sink had loaded when the target was read.
    pub has_loaded_event: bool,
    /// The target's row equals that of the last loaded event, or that of a later event.
    pub matches_target: bool,
    /// Some event carries the row that was read from the source.
    pub matches_source: bool,
    /// Some event is an insert, update or delete, as opposed to a snapshot read.
    pub has_write: bool,
    /// In a table with no key: an upper bound on how many copies of this row were inserted or deleted.
    pub changed_copies: u64,
}

/// Summarizes the events from `mark` to the topic's end. `ends` are the offsets up to which the sink had loaded when
/// the target was read.
pub async fn summarize(
    compared: &ComparedTable,
    candidates: &Candidates,
    mark: &TopicEnd,
    ends: &[i64],
) -> Result<HashMap<Key, EventSummary>> {
    let reader =
        Reader::open_at(&compared.context.cluster, &mark.topic, mark.offsets.clone(), Until::LastStableOffset).await?;
    let (control, table) = (&compared.context.control, compared.name());
    control.catch_up().await?;
    let decoder = control.with(|log| log.decoder(table))?;
    // `epochs` caches, for each stream and epoch, which field of an event holds each compared column.
    let (mut found, mut epochs, mut row) =
        (HashMap::<Key, EventSummary>::new(), HashMap::new(), CanonicalRow::default());
    let mut add_event = |message: &BorrowedMessage<'_>| {
        // An undecodable record is skipped here. The sink reports it.
        let Ok((_, layout, event)) = decoder.read(message.payload().unwrap_or_default()) else { return Ok(()) };
        if compared.context.database.as_ref().is_some_and(|database| database != event.database) {
            return Ok(());
        }
        let field = |id| layout.fields.iter().position(|field| field.column_id == id);
        let fields = || compared.published.iter().map(|(id, _)| field(*id)).collect::<Option<Vec<_>>>();
        let Some(fields) = epochs.entry((event.stream, event.metadata.epoch)).or_insert_with(fields) else {
            return Ok(());
        };
        if compared.key().is_empty() {
            count_changed_copies(compared, candidates, (&event, fields), &mut row, &mut found);
            return Ok(());
        }
        compared.canonicalize(fields.iter().map(|field| event.row()[*field]), &mut row);
        let Some(candidate) = candidates.get(row.key()) else { return Ok(()) };

        let digest = if event.op == Op::Delete { RowDigest::default() } else { RowDigest::of(&row) };
        let has_loaded_event = ends.get(message.partition() as usize).is_some_and(|end| message.offset() < *end);
        let summary = found.entry(row.key().into()).or_default();
        summary.has_loaded_event |= has_loaded_event;
        summary.matches_target = digest == candidate.target.digest || summary.matches_target && !has_loaded_event;
        summary.matches_source |= digest == candidate.source.digest;
        summary.has_write |= event.op != Op::Read;
        Ok(())
    };
    tokio::task::block_in_place(|| reader.catch_up(&mut add_event))?;
    Ok(found)
}

/// Adds one event of a table with no key to the summaries of its before and after images.
fn count_changed_copies(
    compared: &ComparedTable,
    candidates: &Candidates,
    (event, fields): (&Event<'_>, &[usize]),
    row: &mut CanonicalRow,
    found: &mut HashMap<Key, EventSummary>,
) {
    // A delete with no commit LSN comes from a recount, and removes every copy of the row.
    let clears = event.op == Op::Delete && event.metadata.commit_lsn.is_none();
    for image in event.before.iter().chain(&event.after) {
        compared.canonicalize(fields.iter().map(|field| image[*field]), row);
        if candidates.contains_key(row.key()) {
            let summary = found.entry(row.key().into()).or_default();
            summary.changed_copies = summary.changed_copies.saturating_add(if clears { u64::MAX } else { 1 });
            summary.has_write |= event.op != Op::Read;
        }
    }
}
