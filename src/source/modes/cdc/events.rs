//! Turns the change rows of one window into events. Nothing here publishes.

use std::{collections::HashSet, sync::Arc};

use super::{
    groups::{self, Pair},
    images::{Images, JoinReasons},
    key_reuse::{FoundIn, InsertedKeys, KeyReuse},
};
use crate::{
    format::avro::event::Op,
    model::{
        Column, Error, Lsn, Result, TableName,
        cursor::{Mode, Position},
    },
    source::{
        capture_instances,
        context::Context,
        encoder::{Commit, Encoder, debezium::Cause},
        interrupt::Interrupt,
        selection,
        table::Table,
        transaction_index::Span,
        unique_keys,
    },
    sqlserver::{
        changes::{self, AFTER_UPDATE, ChangeRow, DELETE, INSERT},
        projection::{expression, reference},
        types,
    },
};

/// One window of changes: its query, the events encoded so far, and what they mean for the cursor.
pub struct Window {
    context: Arc<Context>,
    pub encoder: Encoder,
    pub images: Images,
    key_reuse: KeyReuse,
    /// The table's name in the catalog.
    name: TableName,
    /// For Debezium's transaction metadata: the transactions around `commit_lsn`.
    span: Option<Arc<Span>>,
    /// The change being encoded began with a delete that [`Window::emit_paired_delete`] has dealt with.
    is_paired_delete: bool,
    pub commit_lsn: Lsn,
    pub commit: Commit,
    /// The position that the events encoded so far have reached.
    pub position: Position,
    /// How many of the encoder's events come before `position`. A bad row discards those after it.
    pub resumable_events: usize,
    /// The window's last commit.
    pub through: Lsn,
    pub net: bool,
    /// The LSN of the last DDL statement. Before it, a column may have allowed NULL although it does not now.
    altered: Lsn,
    /// Some value was read from the table itself, and so may be newer than the position.
    pub has_read_ahead: bool,
    /// The first commit with a change row that lacks values needed to identify or publish its row, or [`RELOAD`].
    pub recount_from: Option<Lsn>,
}

impl Window {
    /// Plans the window that starts at the table's position and ends at `through` or earlier. `altered` is the LSN of
    /// the last statement in the DDL history.
    pub async fn new(table: &mut Table<'_>, altered: Lsn, through: Lsn, joins: JoinReasons) -> Result<Window> {
        let encoder = table.encoder().await?;
        let (instance, cursor, options) =
            (capture_instances::current(&table.live, table.checkpoint), table.checkpoint.cdc(), &table.task.options);
        let images = Images::new(&encoder.plan, &table.live, instance, options.filter.as_deref(), joins);
        let (wants_net, is_ordered) =
            (table.checkpoint.mode == Mode::NetChanges, changes::reads_directly(instance, cursor.position));
        // A plain read of the change table follows its index, and returns rows at once however long the window is. For
        // any other query the server must sort or group first, so the window is shortened.
        let through = match is_ordered && !wants_net && images.query.current.is_none() {
            true => through,
            false => changes::window_end(&table.context.server, instance, cursor.position, through).await?,
        };
        let net = wants_net
            && !cursor.rows_ahead
            && cursor.position.after.is_none()
            && images.query.current.is_none()
            && !needs_before_images(table, &images, through).await?;
        let key_reuse = match () {
            () if net || table.checkpoint.shape.key.is_empty() => KeyReuse::None,
            () if joins.unenforced_key => KeyReuse::Unenforced { inserted: Default::default(), bytes: 0 },
            () => KeyReuse::Enforced(Box::new(InsertedKeys {
                keyset: selection::key_of(&table.live, &table.checkpoint.shape, options),
                projection: encoder.plan.of_table(0, &table.live),
                is_ordered,
                keys: HashSet::new(),
                is_incomplete: false,
            })),
        };
        Ok(Window {
            context: table.context.clone(),
            name: table.live.entry.name.clone(),
            span: None,
            is_paired_delete: false,
            commit_lsn: Lsn::ZERO,
            commit: Commit::default(),
            position: cursor.position,
            resumable_events: 0,
            has_read_ahead: false,
            recount_from: None,
            altered,
            through,
            encoder,
            images,
            key_reuse,
            net,
        })
    }

    pub fn refuse_duplicate(&self, duplicated: Option<&ChangeRow>) -> Result<(), Interrupt> {
        let (Some(change), plan) = (duplicated, &self.encoder.plan) else { return Ok(()) };
        Err(Interrupt::BadRow(unique_keys::duplicate_key(&plan.show_key(self.images.cells(change), plan.source_key()))))
    }

    pub fn pairs<'a>(&mut self, run: &'a [ChangeRow], has_inserts: bool) -> Result<Vec<Pair<'a>>> {
        let keys = run.iter().filter(|_| has_inserts).map(|change| self.key(change));
        Ok(groups::pairs(run, &keys.collect::<Result<Vec<_>>>()?))
    }

    fn key(&mut self, change: &ChangeRow) -> Result<Vec<u8>> {
        if self.images.lacks_key(change) {
            return Ok(Vec::new());
        }
        self.encoder.fill_key(self.images.cells(change))?;
        Ok(self.encoder.before.key(self.encoder.plan.layout()).flatten().copied().collect())
    }

    /// Debezium does not pair a delete with the insert that follows it. Call this for each change of a group before any
    /// is encoded, so that its topic gets the deletes first, as the change table has them.
    pub fn emit_paired_delete(&mut self, pair: Pair<'_>) -> Result<(), Interrupt> {
        if self.encoder.debezium.is_none() || !is_paired_delete(pair) {
            return Ok(());
        }
        let (Some(old), _) = self.publishable(pair) else { return Ok(()) };
        let filled = match old.is_unsure {
            true => self.encoder.fill_key(self.images.cells(old)),
            false => self.images.fill(&mut self.encoder, (Some(old), None)),
        };
        filled.and_then(|()| self.emit_debezium(Op::Delete, true, old)).map_err(Interrupt::BadRow)
    }

    /// Adds the events for one change. `moves` is set if its group also writes rows, so that the old row may be moving
    /// to another key.
    pub async fn encode(&mut self, (old, new): Pair<'_>, moves: bool) -> Result<(), Interrupt> {
        let was_absent = old.is_some() || new.is_some_and(|new| new.id.operation == INSERT);
        self.is_paired_delete = is_paired_delete((old, new));
        let (old, new) = self.publishable((old, new));
        self.images.fill(&mut self.encoder, (old, new)).map_err(Interrupt::BadRow)?;
        self.has_read_ahead |= new.is_some() && self.images.query.current.is_some() && self.images.looks_up_values();
        if let Some(old) = old.filter(|_| self.encoder.plan.layout().key.is_empty()) {
            let from =
                if self.images.lacks_input(old) { Some(RELOAD) } else { recount_start(&self.encoder, old.commit) };
            self.recount_from = self.recount_from.into_iter().chain(from).min();
        }
        // If the old row may have been outside the filter, its before image must reveal no more than the key.
        let shows_old = old.is_some_and(|old| !old.is_unsure);

        if let Some(new) = new.filter(|_| old.is_some() && self.encoder.same_key()) {
            self.emit(Op::Update, shows_old, new)?;
            self.key_reuse.remember(&mut self.encoder, new, false);
            return Ok(());
        }
        if let Some(old) = old {
            if let Some(debezium) = self.encoder.debezium.as_mut().filter(|_| new.is_some() && !self.is_paired_delete) {
                debezium.note_key_change(&self.encoder.before, &self.encoder.after);
            }
            let found = self.key_reuse.find(&self.context.server, &self.images, &mut self.encoder, old, moves).await?;
            if !shows_old {
                self.encoder.fill_key(self.images.cells(old)).map_err(Interrupt::BadRow)?;
            }
            self.emit(if found.is_some() { Op::Update } else { Op::Delete }, shows_old || found.is_none(), old)?;
            self.has_read_ahead |= found == Some(FoundIn::Table);
            if found == Some(FoundIn::Transaction) {
                self.key_reuse.remember(&mut self.encoder, old, true);
            }
            self.images.fill(&mut self.encoder, (None, new)).map_err(Interrupt::BadRow)?;
        }
        if let Some(new) = new {
            self.emit(if was_absent { Op::Create } else { Op::Update }, false, new)?;
            self.key_reuse.remember(&mut self.encoder, new, true);
        }
        Ok(())
    }

    /// Drops the change's rows that fail the filter, or that lack the values which identify them. Asks for a reload if
    /// a needed value is missing.
    fn publishable<'a>(&mut self, (old, new): Pair<'a>) -> Pair<'a> {
        let is_update = |new: &&ChangeRow| new.id.operation == AFTER_UPDATE && new.commit > self.altered;
        let lacks_value = new.filter(is_update).is_some_and(|new| self.images.lacks_value(new));
        // A row that leaves the filter is deleted, and one that enters it is created.
        let (mut old, mut new) = (old.filter(|old| old.in_filter), new.filter(|new| new.in_filter));
        let is_keyless = self.encoder.plan.layout().key.is_empty();
        let unnamed_old = old.take_if(|old| self.images.lacks_key(old) || is_keyless && old.is_unsure);
        let unnamed_new = new.take_if(|new| self.images.lacks_key(new));
        if lacks_value || unnamed_old.or(unnamed_new).is_some() {
            self.recount_from = Some(RELOAD);
        }
        (old, new)
    }

    pub async fn begin_transaction(&mut self, change: &ChangeRow) -> Result<()> {
        let local_ticks = change
            .committed()?
            .ok_or_else(|| Error::retry(format!("the commit at LSN {} has no time", change.commit)))?;
        let utc_ms =
            self.context.clock.utc_ms(&self.context.server, local_ticks, self.commit.utc_ms.unwrap_or(0)).await?;
        (self.commit_lsn, self.commit) =
            (change.commit, Commit { lsn: Some(change.commit.to_string()), version: None, utc_ms: Some(utc_ms) });
        let Context { pipeline, transactions, .. } = &*self.context;
        if pipeline.debezium.as_ref().is_some_and(|debezium| debezium.provide_transaction_metadata)
            && !self.span.as_ref().is_some_and(|span| span.covers(change.commit))
        {
            self.span = Some(Box::pin(transactions.span(&self.context.server, &pipeline.tables, change.commit)).await?);
        }
        self.key_reuse.begin_transaction(self.position.from == change.commit && self.position.after.is_some());
        Ok(())
    }

    fn emit(&mut self, op: Op, with_before: bool, change: &ChangeRow) -> Result<(), Interrupt> {
        let written = match (op, self.is_paired_delete) {
            (Op::Delete, true) => Ok(()),
            (_, true) if change.id.operation == INSERT => self.emit_debezium(Op::Create, false, change),
            _ => self.emit_debezium(op, with_before, change),
        };
        let cells = self.images.cells(change);
        written.and_then(|()| self.encoder.emit_own(op, with_before, &self.commit, cells)).map_err(Interrupt::BadRow)
    }

    fn emit_debezium(&mut self, op: Op, with_before: bool, change: &ChangeRow) -> Result<()> {
        let Some(debezium) = &mut self.encoder.debezium else { return Ok(()) };
        let order = self.span.as_ref().and_then(|span| span.order(&self.name, change.commit, change.id));
        let previous = debezium.cause.map(|cause| cause.row).or(self.position.after);
        let is_second = match change.id.operation {
            INSERT => previous.is_some_and(|row| (row.seqval, row.operation) == (change.id.seqval, DELETE)),
            other => other != DELETE,
        };
        debezium.cause =
            Some(Cause { commit: change.commit, row: change.id, serial_number: 1 + i64::from(is_second), order });
        self.encoder.emit_debezium(op, with_before, &self.commit, self.images.cells(change))
    }
}

fn is_paired_delete((old, new): Pair<'_>) -> bool {
    new.is_some() && old.is_some_and(|old| old.id.operation == DELETE)
}

/// Whether the window must be read as all changes although net changes are configured, because its net changes would
/// not name every key that has to be deleted.
async fn needs_before_images(table: &Table<'_>, images: &Images, through: Lsn) -> Result<bool> {
    let mut key = Vec::new();
    for column in table.checkpoint.shape.key_columns() {
        let Some(live) = table.live.column(column.source_id()).filter(|live| !live.computed) else {
            return Ok(true);
        };
        let companion = types::comparable(column.source_type(), &expression(column, reference(&live.name)));
        key.push((reference(&live.name), column.is_companion().then_some(companion)));
    }
    images.query.needs_before_images(&table.context.server, &key, table.checkpoint.cdc().position, through).await
}

/// A value for the cursor's `recount_from` that asks for a reload, because no recount can help. A table with a key can
/// use it too.
pub const RELOAD: Lsn = Lsn::ZERO;

/// For a table with no key, where to recount from if the before image does not fully identify its row. A before image
/// never has `text`, `ntext` or `image` values, and any other missing value takes a reload.
fn recount_start(encoder: &Encoder, commit: Lsn) -> Option<Lsn> {
    let columns = encoder.plan.columns();
    let lacks_value = |(index, column): (usize, &Column)| {
        !column.nullable && !column.source_type().is_legacy_large() && encoder.before.field(index) == [0]
    };
    match () {
        () if columns.iter().enumerate().any(lacks_value) => Some(RELOAD),
        () => columns.iter().any(|column| column.source_type().is_legacy_large()).then_some(commit),
    }
}
