//! Builds and publishes control events. Each control event ends an epoch of its table.

use tracing::{info, warn};

use super::{context::Context, shared::Receipt};
use crate::{
    kafka::publisher::{Batch, Events, Records},
    metrics,
    model::{
        Result, Shape,
        change::Change,
        checkpoint::{Checkpoint, Hold, Range, Snapshot},
        control::{ControlEvent, ControlKind, Ddl, Reason},
        cursor::Cursor,
        rules,
    },
    service::{log_change, now_ms},
    sqlserver::keyset::Keyset,
};

/// Control events to be published together, and the checkpoint that they lead to. The table's own checkpoint changes
/// only when the batch is published, so a failure while building it has no effect.
pub struct ControlBatch {
    pub checkpoint: Box<Checkpoint>,
    events: Vec<ControlEvent>,
    /// Who gets the rows, if the batch reloads the table.
    pub audience: Audience,
    /// A schema change in Debezium's format.
    pub notice: Option<Records>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Everyone,
    /// The consumers of the table's Debezium topic have its rows already.
    Sink,
    /// The table starts without a snapshot.
    Nobody,
}

impl ControlBatch {
    pub fn new(checkpoint: &Checkpoint) -> Self {
        Self {
            checkpoint: Box::new(checkpoint.clone()),
            events: Vec::new(),
            audience: Audience::Everyone,
            notice: None,
        }
    }

    pub fn add(&mut self, kind: ControlKind) -> &mut ControlEvent {
        self.events.push_mut(self.checkpoint.begin_epoch(kind, now_ms()))
    }

    /// Adds a DDL event, and takes the actions that `[source] ddl` has for it.
    pub fn add_ddl(&mut self, context: &Context, ddl: Ddl) {
        let (before, changes) = (ddl.before.clone(), ddl.changes.clone());
        let event = self.add(ControlKind::Ddl);
        event.ddl = Some(ddl);
        let actions = rules::decide_all(&context.config.ddl, &event.table, &changes);
        log_change(actions, event, &before);
        if actions.report {
            warn!("{}", event.report(&before));
        }
        if actions.holds() {
            self.checkpoint.hold = Some(Hold { epoch: self.checkpoint.epoch, changes });
        }
    }

    /// Adds the start of a snapshot. A snapshot that is already under way is abandoned, and never gets an end event.
    pub fn add_snapshot(&mut self, reason: Reason, keyset: &Keyset) {
        let checkpoint = &mut self.checkpoint;
        checkpoint.snapshot = Some(Snapshot {
            first_seq: checkpoint.next_seq,
            rows: 0,
            order: keyset.order(),
            ranges: vec![Range::default()],
            has_partial_range: false,
        });
        if let Cursor::Cdc(cursor) = &mut checkpoint.cursor {
            cursor.rows_ahead = true;
        }
        metrics::RELOADS.add(&checkpoint.table, 1);
        info!("{}: snapshot started ({})", checkpoint.table, format!("{reason:?}").to_lowercase());
        self.add(ControlKind::SnapshotStart).reason = Some(reason);
    }

    pub async fn publish(self, context: &Context, published: &mut Checkpoint) -> Result<()> {
        published.clone_from(&self.checkpoint);
        let batch = Batch::new(self.notice.map(Events::from).unwrap_or_default(), self.events, self.checkpoint);
        if let Some(Receipt { stream, hold }) = context.publish(batch).await? {
            (published.stream, published.hold) = (stream, hold);
        }
        Ok(())
    }
}

pub fn plain_ddl(change: Change, shape: &Shape) -> Ddl {
    Ddl {
        changes: vec![change],
        statement: None,
        before: shape.clone(),
        renamed_to: None,
        dba_statement: None,
        subject: None,
    }
}

pub async fn publish_drop(context: &Context, checkpoint: &mut Checkpoint) -> Result<()> {
    let mut batch = ControlBatch::new(checkpoint);
    batch.checkpoint.snapshot = None;
    batch.add_ddl(context, plain_ddl(Change::Drop, &checkpoint.shape));
    batch.publish(context, checkpoint).await
}

pub async fn publish_repartition(context: &Context, checkpoint: &mut Checkpoint) -> Result<()> {
    let mut batch = ControlBatch::new(checkpoint);
    batch.add(ControlKind::Repartition);
    batch.publish(context, checkpoint).await
}
