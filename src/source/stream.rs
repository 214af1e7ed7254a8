//! Reading a window of changes, and turning change rows into events.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Instant,
};

use super::{
    context::{BATCH_BYTES, Context},
    encoder::{Cells, Commit, Encoder, Side},
    table::Table,
    task::Interrupt,
};
use crate::{
    avro::{
        event::{Image, Op},
        layout::Layout,
    },
    model::{
        Error, Lsn, Result,
        checkpoint::{Anchor, Position},
    },
    sqlserver::{
        changes::{self, AFTER_UPDATE, BEFORE_UPDATE, ChangeRow, DELETE, HEADER_CELLS, INSERT},
        keyset::{self, Keyset},
        projection::Projection,
    },
};

/// Past this many inserts in a transaction, it is cheaper to suspect every key update.
const REMEMBERED_INSERTS: usize = 200_000;

struct Changes {
    context: Arc<Context>,
    encoder: Encoder,
    projection: Projection,
    /// For each field that change rows leave out when unchanged, its place in the update mask.
    large_values: Vec<Option<usize>>,
    commit_lsn: Lsn,
    commit: Commit,
    /// Where the events so far reach.
    position: Position,
    repair: Option<Repair>,
}

/// The function cannot show the order inside a statement. Adding 1 to the keys 1 and 2 may come as
/// delete 1, insert 2, delete 2, insert 3, which would leave 2 deleted. So the delete of a key that
/// the transaction has inserted is checked against the table. A row found there is ahead of the
/// stream, which is harmless: whatever changed it comes later.
struct Repair {
    keyset: Option<Keyset>,
    projection: Projection,
    inserted: HashSet<u64>,
    /// `inserted` is not whole: it grew too large, or we resumed inside the transaction.
    forgot: bool,
}

impl Table<'_> {
    /// Moves the position past commits that hold no more changes for this table.
    pub fn pass(&mut self, through: Lsn, head: Anchor) {
        if self.checkpoint.position.from <= through {
            (self.checkpoint.position, self.checkpoint.anchor) = (Position::at(through.next()), head);
            self.unpublished_since.get_or_insert_with(Instant::now);
        }
    }

    pub async fn stream(&mut self, through: Lsn, head: Anchor) -> Result<(), Interrupt> {
        let start = self.checkpoint.position;
        if start.from > through {
            return if self.verified { Ok(()) } else { self.guard().await };
        }
        let context = self.context.clone();
        let mut changes = self.changes().await?;
        let _turn = context.streams.acquire().await;
        let mut lease = context.server.lease().await?;
        let mut rows = lease.query(changes::read(self.instance(), &changes.projection, start, through)).await?;

        let mut next = rows.next().await?.map(ChangeRow::new).transpose()?;
        while let Some(first) = next {
            next = rows.next().await?.map(ChangeRow::new).transpose()?;
            let whole = changes.encoder.events.count();
            match changes.encode(&first, next.as_ref()).await {
                Ok(true) => next = rows.next().await?.map(ChangeRow::new).transpose()?,
                Ok(false) => {}
                Err(Interrupt::BadRow(error)) => {
                    changes.encoder.events.truncate(whole);
                    self.hand_over(&mut changes, head).await?;
                    return Err(Interrupt::BadRow(error));
                }
                Err(other) => return Err(other),
            }
            if changes.encoder.events.size() >= BATCH_BYTES {
                self.hand_over(&mut changes, head).await?;
            }
        }
        drop(rows);
        drop(lease);
        if changes.encoder.events.count() == 0 {
            self.guard().await?;
            self.pass(through, head);
            return Ok(());
        }
        changes.position = Position::at(through.next());
        self.hand_over(&mut changes, head).await
    }

    async fn hand_over(&mut self, changes: &mut Changes, head: Anchor) -> Result<(), Interrupt> {
        self.guard().await?;
        (self.checkpoint.position, self.checkpoint.anchor) = (changes.position, head);
        self.checkpoint.next_seq = changes.encoder.next_seq();
        self.task.backoff.succeeded();
        Ok(self.publish(std::mem::take(&mut changes.encoder.events)).await?)
    }

    async fn changes(&mut self) -> Result<Changes> {
        let plan = self.plan().await?;
        let (instance, position) = (self.instance(), self.checkpoint.position);
        let captured = |id| instance.columns.iter().position(|(captured, _)| *captured == id);
        let fields = plan.layout().fields.iter();
        let repair = !changes::reads_directly(instance, position) && !plan.layout().key.is_empty();
        Ok(Changes {
            context: self.context.clone(),
            projection: plan.projection(HEADER_CELLS, |id| Some(&instance.columns[captured(id)?].1)),
            large_values: fields
                .map(|field| field.sql_type.large_value_ratio().and(captured(field.column_id)))
                .collect(),
            commit_lsn: Lsn::ZERO,
            commit: Commit::default(),
            position,
            repair: repair.then(|| Repair {
                keyset: Keyset::on(&self.live, &self.checkpoint.shape.key),
                projection: plan.projection(0, |id| Some(&self.live.column(id)?.name)),
                inserted: HashSet::new(),
                forgot: false,
            }),
            encoder: Encoder::new(plan, Arc::new(self.checkpoint.next_seq.into())),
        })
    }
}

impl Changes {
    /// Encodes `first`, and `next` with it if the two are one change. Returns whether they were.
    async fn encode(&mut self, first: &ChangeRow, next: Option<&ChangeRow>) -> Result<bool, Interrupt> {
        if first.commit != self.commit_lsn {
            self.begin_transaction(first).await?;
        }
        let next = next.filter(|next| next.commit == first.commit);
        let partner = next.filter(|next| {
            next.id.seqval == first.id.seqval
                && matches!((first.id.operation, next.id.operation), (BEFORE_UPDATE, AFTER_UPDATE) | (DELETE, INSERT))
        });
        let (old, new) = match (first.id.operation, partner) {
            (_, Some(partner)) => (Some(first), Some(partner)),
            (DELETE, _) => (Some(first), None),
            (INSERT | AFTER_UPDATE, _) => (None, Some(first)),
            _ => {
                return Err(Error::table(format!(
                    "a change at LSN {} has a before image and no after image",
                    first.commit
                ))
                .into());
            }
        };
        self.fill(old, new).map_err(Interrupt::BadRow)?;

        if let Some(new) = new.filter(|_| old.is_some() && self.encoder.same_key()) {
            self.emit(Op::Update, true, new)?;
        } else {
            if let Some(old) = old {
                let before_insert = next.is_some_and(|next| next.id.operation == INSERT);
                let suspect = self.is_suspect(before_insert);
                let op = if suspect && self.find_row(old).await? { Op::Update } else { Op::Delete };
                self.emit(op, true, old)?;
                if suspect {
                    // The lookup has used the after image.
                    self.fill(None, new).map_err(Interrupt::BadRow)?;
                }
            }
            if let Some(new) = new {
                self.emit(
                    if old.is_none() && new.id.operation == AFTER_UPDATE { Op::Update } else { Op::Create },
                    false,
                    new,
                )?;
                self.remember_insert();
            }
        }
        self.position = Position { from: first.commit, after: Some(partner.unwrap_or(first).id) };
        Ok(partner.is_some())
    }

    async fn begin_transaction(&mut self, first: &ChangeRow) -> Result<()> {
        let local_ticks = first
            .committed()?
            .ok_or_else(|| Error::retry(format!("the commit at LSN {} has no time", first.commit)))?;
        let utc_ms = self.context.clock.utc_ms(&self.context.server, local_ticks, self.commit.utc_ms).await?;
        (self.commit_lsn, self.commit) = (first.commit, Commit { lsn: first.commit.to_string(), utc_ms });
        if let Some(repair) = &mut self.repair {
            repair.inserted.clear();
            // Clearing takes as long as the table is large, and most transactions are small.
            repair.inserted.shrink_to(16);
            repair.forgot = self.position.from == first.commit && self.position.after.is_some();
        }
        Ok(())
    }

    fn fill(&mut self, old: Option<&ChangeRow>, new: Option<&ChangeRow>) -> Result<()> {
        let projection = &self.projection;
        if let Some(new) = new {
            self.encoder.fill(Side::After, Cells { projection, row: &new.row })?;
        }
        let Some(old) = old else { return Ok(()) };
        // A before image holds NULL for a large value that the update left alone.
        let unchanged = |index: usize| {
            old.id.operation == BEFORE_UPDATE && self.large_values[index].is_some_and(|bit| !old.changed(bit))
        };
        self.encoder.fill_from(Side::Before, Cells { projection, row: &old.row }, |index| {
            &new.filter(|_| unchanged(index)).unwrap_or(old).row
        })
    }

    fn emit(&mut self, op: Op, with_before: bool, change: &ChangeRow) -> Result<(), Interrupt> {
        let row = Cells { projection: &self.projection, row: &change.row };
        self.encoder.emit(op, with_before, Some(&self.commit), row).map_err(Interrupt::BadRow)
    }

    fn remember_insert(&mut self) {
        let Some(repair) = &mut self.repair else { return };
        match repair.inserted.len() < REMEMBERED_INSERTS {
            true => _ = repair.inserted.insert(key_hash(&self.encoder.after, self.encoder.plan.layout())),
            false => repair.forgot = true,
        }
    }

    fn is_suspect(&self, before_insert: bool) -> bool {
        self.repair.as_ref().is_some_and(|repair| {
            repair.forgot && before_insert
                || repair.inserted.contains(&key_hash(&self.encoder.before, self.encoder.plan.layout()))
        })
    }

    /// Whether the table holds the deleted key now. If so, that row becomes the after image.
    async fn find_row(&mut self, deleted: &ChangeRow) -> Result<bool, Interrupt> {
        let repair = self.repair.as_ref().expect("only a repair suspects a delete");
        let keyset = repair.keyset.as_ref().ok_or_else(|| {
            Error::table("the order of this key update shows only in the change table. Grant SELECT on the schema cdc")
        })?;
        let key = keyset::bound(&self.projection, &deleted.row, self.encoder.plan.layout().key.iter().copied());
        let found = self.context.server.lease().await?.result_sets(keyset.lookup(&repair.projection, key)).await?;
        // The server's equality ignores case and trailing spaces, and Kafka's does not.
        for row in found.iter().flatten() {
            self.encoder.fill(Side::After, Cells { projection: &repair.projection, row }).map_err(Interrupt::BadRow)?;
            if self.encoder.same_key() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn key_hash(image: &Image, layout: &Layout) -> u64 {
    let mut hasher = DefaultHasher::new();
    image.key(layout).for_each(|field| field.hash(&mut hasher));
    hasher.finish()
}
