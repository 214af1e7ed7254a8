//! Writes each event a second time, in Debezium's format.

use std::sync::Arc;

use crate::{
    config::{Debezium, debezium::DeleteHandling},
    format::{
        avro::{
            event::{Image, Op},
            layout::Layout,
        },
        debezium::{Change, Frame, Header, Metadata, Scratch, TableWriter},
    },
    kafka::publisher::{Body, Destination, Entry, EventLimit, Records},
    model::{
        Lsn, Result, TableName,
        checkpoint::Checkpoint,
        cursor::{Cursor, RowId},
        debezium::{Handover, Placed},
        rejected::Fault,
    },
    source::context::Context,
    sqlserver::{catalog::jdbc, changes::DELETE},
};

/// What is the same for all of a table's records during one epoch.
pub struct DebeziumPlan {
    pub writer: TableWriter,
    destination: Arc<Destination>,
    frame: Arc<Frame>,
    limit: EventLimit,
    pub delete: DeleteRecords,
    /// Whether the rows of the snapshot under way are written.
    writes_snapshot: bool,
    /// The commit that a row which no change has caused is said to be of.
    pub position: Option<String>,
    has_filter: bool,
}

/// Which records a delete becomes.
#[derive(Clone, Copy)]
pub struct DeleteRecords {
    /// One with the deleted row.
    pub row: bool,
    /// One whose value is a null row.
    pub null_row: bool,
    pub tombstone: bool,
}

/// The change row that the next event stands for.
#[derive(Clone, Copy)]
pub struct Cause {
    pub commit: Lsn,
    pub row: RowId,
    /// How many change rows with this `seqval` have come in a row, up to this one.
    pub serial_number: i64,
    /// See [`Metadata::order`].
    pub order: Option<(u32, u32)>,
}

/// One reader's state.
pub struct DebeziumEncoder {
    plan: Arc<DebeziumPlan>,
    pub handover: Option<Handover>,
    /// Under CDC, the reader sets this before each event.
    pub cause: Option<Cause>,
    /// If an update has changed a key: the header for its delete, and the one for its insert.
    key_change: (Option<Header>, Option<Header>),
    scratch: Scratch,
}

impl DeleteRecords {
    pub fn of(config: &Debezium) -> DeleteRecords {
        use DeleteHandling::*;
        let mode =
            config.flatten.as_ref().map_or(RewriteWithTombstone, |flatten| flatten.delete_tombstone_handling_mode);
        DeleteRecords {
            row: matches!(mode, Rewrite | RewriteWithTombstone),
            null_row: mode == Tombstone,
            tombstone: mode == DeleteToTombstone || mode == RewriteWithTombstone && config.tombstones_on_delete,
        }
    }
}

/// The last commit that a CDC table has wholly published.
pub fn position(checkpoint: &Checkpoint) -> Option<String> {
    let Cursor::Cdc(cursor) = &checkpoint.cursor else { return None };
    Some(cursor.position.last_whole_commit().to_string())
}

impl DebeziumPlan {
    /// `live_name` is the table's name in the catalog now.
    pub async fn new(
        (context, config): (&Context, &Debezium),
        destination: Arc<Destination>,
        (checkpoint, layout): (&Checkpoint, &Layout),
        (live_name, has_filter): (&TableName, bool),
    ) -> Result<DebeziumPlan> {
        let described = jdbc::columns(&context.server, live_name).await?;
        let writer = TableWriter::new((config, &context.registry), checkpoint, layout, &described).await?;
        Ok(DebeziumPlan {
            frame: Arc::new(writer.value_frame.clone()),
            writer,
            limit: EventLimit::of(&context.cluster, &destination.topic),
            destination,
            delete: DeleteRecords::of(config),
            writes_snapshot: !checkpoint.debezium.as_ref().is_some_and(|state| state.is_snapshot_for_sink),
            position: position(checkpoint),
            has_filter,
        })
    }

    /// Adds the records of a delete. `row` is the value with the deleted row, if there is to be one.
    pub fn add_delete(&self, records: &mut Records, entry: &Entry, row: Option<Body>, metadata: &Metadata<'_>) {
        let null_row = || self.writer.null_row.as_ref().map_or(Body::Tombstone, |it| Body::Whole(records.append(it)));
        let first = row.or(self.delete.null_row.then(null_row));
        let tombstone = self.delete.tombstone.then_some((Body::Tombstone, self.delete.row));
        for (value, follows_row) in first.map(|value| (value, false)).into_iter().chain(tombstone) {
            let headers = [entry.headers.clone(), self.writer.added_headers(metadata, follows_row)].concat();
            records.add(Entry { key: entry.key.clone(), value, headers, ..*entry });
        }
    }
}

impl DebeziumEncoder {
    pub fn new(plan: Arc<DebeziumPlan>) -> DebeziumEncoder {
        DebeziumEncoder { plan, handover: None, cause: None, key_change: (None, None), scratch: Scratch::default() }
    }

    /// Says that the next delete and the next insert are the two halves of an update of the key.
    pub fn note_key_change(&mut self, before: &Image, after: &Image) {
        // A key that cannot be written fails its own record.
        let header = |name: &str, row| Some((format!("__debezium.{name}"), self.plan.writer.key_as_header(row).ok()?));
        self.key_change = (header("newkey", after), header("oldkey", before));
    }

    /// Adds the records of one change. `event` is the number of our own events before it.
    pub fn write(&mut self, records: &mut Option<Records>, event: usize, change: Change<'_>) -> Result<(), Fault> {
        let (plan, op) = (&*self.plan, change.metadata.op);
        let key_header = match op {
            Op::Read if !plan.writes_snapshot => return Ok(()),
            Op::Delete => self.key_change.0.take(),
            _ => self.key_change.1.take().filter(|_| op == Op::Create),
        };
        let change_lsn = self.cause.map(|cause| cause.row.seqval.notation());
        let metadata = Metadata {
            commit_lsn: change.metadata.commit_lsn.or(plan.position.as_deref()),
            change_lsn: change_lsn.as_ref().map(|text| str::from_utf8(text).expect("hex is ASCII")),
            serial_number: self.cause.map(|cause| cause.serial_number),
            order: self.cause.and_then(|cause| cause.order),
            ..change.metadata
        };
        let change = Change { metadata, ..change };
        let records = records.get_or_insert_with(|| Records::new(plan.destination.clone(), plan.frame.clone()));
        let start = records.bytes.len();
        plan.writer.write_key(
            change.after.or(change.before).expect("a change has a row"),
            &mut self.scratch,
            &mut records.bytes,
        )?;
        let (key, headers) = (start..records.bytes.len(), Vec::from_iter(key_header));
        let mut entry = Entry {
            event,
            partition: records.partition_of(&records.bytes[start..]),
            key,
            value: Body::Tombstone,
            headers,
        };
        if let Some((handover, Cause { commit, row, .. })) = self.handover.as_mut().zip(self.cause) {
            let (is_delete, partition) =
                (op == Op::Delete || row.operation == DELETE, (!entry.key.is_empty()).then_some(entry.partition));
            let placed = Placed { commit_lsn: commit, change_lsn: row.seqval, is_delete, partition };
            if let (true, has_tombstone) = handover.pass(placed, plan.has_filter) {
                if op == Op::Delete && plan.delete.tombstone && !has_tombstone {
                    records.add(entry);
                }
                return Ok(());
            }
        }
        if op != Op::Delete || plan.delete.row {
            plan.writer.write_value(&change, &mut self.scratch, &mut records.bytes)?;
            entry.value = Body::Payload(entry.key.end..records.bytes.len());
        }
        if records.length(&entry) > plan.limit.bytes {
            let problem = format!("makes a record in Debezium's format that is larger than {}", plan.limit);
            return Err(Fault {
                problem,
                remedy: format!("put its largest column in exclude_columns, or {}", plan.limit.remedy),
            });
        }
        if op == Op::Delete {
            let row = plan.delete.row.then(|| std::mem::replace(&mut entry.value, Body::Tombstone));
            plan.add_delete(records, &entry, row, &change.metadata);
        } else {
            entry.headers.extend(plan.writer.added_headers(&change.metadata, false));
            records.add(entry);
        }
        Ok(())
    }
}
