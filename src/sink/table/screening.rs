//! Takes the rows that the target cannot hold out of a batch, as far as the table's `error_allowance` lets it.
//!
//! A value that does not fit its column is known when the batch is built. But a server that refuses a row, for a
//! constraint or a trigger, does not say which. So after such a failure the table reads its events again, and each batch
//! is *screened*: parts of it are loaded in transactions that roll back, and a part that fails is halved.
//!
//! Those trials have a session of their own, since a failure ends the session, and with it any spilled batches.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
    sync::Arc,
};

use tracing::warn;
use twox_hash::XxHash64;

use crate::{
    config::TableOptions,
    model::{
        Error, Result,
        rejected::{self, Outcome, RejectedRow},
        union::DATABASE_COLUMN_ID,
    },
    sink::{context::Context, dead_letters, dead_letters::DeadLetter},
    targets::{
        SessionPool,
        batch::{Fate, Staged},
        commit::{Load, Route},
        state::{Stored, TableState},
    },
};

const LONGEST_KEY_VALUE: usize = 200;

/// One batch, with the fate of each row so far.
pub struct Screening {
    staged: Staged,
    fates: Vec<Fate>,
    /// For the first row of each event that is dropped, the cause.
    causes: BTreeMap<usize, String>,
}

/// How some rows would be loaded.
struct Trial<'a> {
    pool: &'a Arc<SessionPool>,
    stored: &'a Stored,
    state: &'a TableState,
    route: Route,
    options: TableOptions,
}

impl Trial<'_> {
    /// Returns the server's refusal, if there is one.
    async fn run(&self, rows: Staged) -> Result<Option<Error>> {
        let mut load = Load::of_state(self.stored.clone(), self.state.clone(), self.options.clone());
        load.changes.add(&mut load.next, Vec::new(), Some((rows, self.route.clone())), Vec::new());
        self.pool.try_load(load).await
    }
}

impl Screening {
    pub fn new(staged: Staged) -> Screening {
        let fates = staged.fitting();
        let mut causes = staged.unfit.clone();
        causes.retain(|row, _| fates[*row] == Fate::Dropped);
        Screening { staged, fates, causes }
    }

    /// Finds the rows that the server refuses. It gives up once more keys have failed than could be left out.
    pub async fn find_refused(
        &mut self,
        context: &Context,
        (stored, state): (&Stored, &TableState),
        route: &Route,
        options: &TableOptions,
    ) -> Result<()> {
        let pool = Arc::new(SessionPool::new(&context.pipeline.name, &context.config)?);
        let route = if matches!(route, Route::Defer(_)) { Route::Merge } else { route.clone() };
        let mut without_hooks = options.clone();
        (without_hooks.pre_sql, without_hooks.post_sql) = (Vec::new(), Vec::new());
        let trial = Trial { pool: &pool, stored, state, route, options: without_hooks };
        let outcome = self.bisect(&trial, rejected::limit(options.error_allowance)).await;
        pool.close().await;
        outcome
    }

    /// Each trial has the events that have passed so far and some more, since a row can conflict with an earlier one.
    async fn bisect(&mut self, trial: &Trial<'_>, most: usize) -> Result<()> {
        let (events, fitting) = (self.staged.events(), self.fates.clone());
        let rows_of = |part: &Range<usize>| events[part.start].start..events[part.end - 1].end;
        let (mut parts, mut refused_keys) =
            (Vec::from_iter((!events.is_empty()).then_some(0..events.len())), Vec::new());
        self.fates.fill(Fate::Dropped);
        while let Some(part) = parts.pop().filter(|_| refused_keys.len() <= most) {
            let rows = rows_of(&part);
            self.fates[rows.clone()].copy_from_slice(&fitting[rows.clone()]);
            let Some(refusal) = trial.run(self.staged.select(&self.fates)?).await? else { continue };
            if part.len() == 1 && self.staged.is_delete(rows.start) {
                self.fates[rows.clone()].fill(Fate::KeyOnly);
                if trial.run(self.staged.select(&self.fates)?).await?.is_none() {
                    continue;
                }
            }
            self.fates[rows.clone()].fill(Fate::Dropped);
            if part.len() > 1 {
                parts.extend([part.start.midpoint(part.end)..part.end, part.start..part.start.midpoint(part.end)]);
                continue;
            }
            // What follows the server's own words is advice for a table that has stopped.
            let cause = refusal.message.split_inclusive("). ").next().unwrap_or_default().trim_end_matches(". ");
            self.causes.insert(rows.start, cause.to_owned());
            let id = self.row_id(rows.start);
            refused_keys.extend((!refused_keys.contains(&id)).then_some(id));
        }
        match self.causes.last_key_value().filter(|_| refused_keys.len() > most) {
            Some((row, cause)) => Err(used_up(&self.rejected_row(*row, cause), most as u64)),
            None => Ok(()),
        }
    }

    /// Updates the state's list, sends the dead letters, and returns the rows to load.
    pub async fn finish(self, context: &Context, state: &mut TableState, allowance: u64) -> Result<Staged> {
        let mut watched: HashSet<u64> = state.rejected.rows().iter().map(|row| row.id).collect();
        let outcome = |rows: Range<usize>| match self.causes.get(&rows.start) {
            Some(cause) => {
                let row = self.rejected_row(rows.start, cause);
                watched.insert(row.id);
                Some(Outcome::Rejected(row))
            }
            None if watched.is_empty() => None,
            None => watched.take(&self.row_id(rows.start)).map(Outcome::Written),
        };
        let new = state.rejected.apply(self.staged.events().into_iter().filter_map(outcome));
        if let Some(last) = new.last() {
            if state.errors() > allowance || state.rejected.rows().len() > rejected::limit(allowance) {
                return Err(used_up(last, allowance));
            }
            let letter = |row: &RejectedRow| {
                warn!("{}: the row with {} goes to the dead-letter topic: {}", state.table, row.key, row.cause);
                DeadLetter::of_row(row.label((&state.table).into(), &context.run.status_store.service))
            };
            dead_letters::send(&context.cluster, new.iter().map(letter).collect()).await?;
            crate::metrics::DEAD_LETTERS.add(&state.table, new.len() as u64);
        }
        match self.fates.iter().all(|fate| *fate == Fate::Kept) {
            true => Ok(self.staged),
            false => self.staged.select(&self.fates),
        }
    }

    fn row_id(&self, row: usize) -> u64 {
        self.staged.key(row).fold(0, |id, (_, text)| XxHash64::oneshot(id, text.unwrap_or_default().as_bytes()))
    }

    fn rejected_row(&self, row: usize, cause: &str) -> RejectedRow {
        let pair = |(name, text): (&String, Option<String>)| {
            format!("{name} = {}", text.unwrap_or_default().escape_debug().take(LONGEST_KEY_VALUE).collect::<String>())
        };
        let key: Vec<String> = self.staged.key(row).map(|(column, text)| pair((&column.name, text))).collect();
        let database = self.staged.key(row).find(|(column, _)| column.column_id == DATABASE_COLUMN_ID);
        RejectedRow {
            database: database.and_then(|(_, name)| name),
            ..RejectedRow::new(self.row_id(row), key.join(", "), cause, self.staged.seq(row))
        }
    }
}

fn used_up(row: &RejectedRow, allowance: u64) -> Error {
    let advice = rejected::allowance_advice(allowance);
    Error::table(format!("the row with {} cannot be loaded: {}. {advice}", row.key, row.cause))
}
