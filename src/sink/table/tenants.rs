//! How far each database of a shared table may be loaded, and what the target is complete up to as a result.
//!
//! Each database has its own LSNs, and so its own cut, which is worked out as for a pipeline of that database alone. A
//! database's cut never goes back, unless it has reloaded: events up to it may have been taken already, and the rest of
//! their transactions must follow.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::loader::Loader;
use crate::{
    kafka::journal::Published,
    model::{Result, StreamName, checkpoint::Checkpoint, progress::Cut, tenant::Tenancy},
    sink::{
        cut::{self, Acknowledged, Limit, SourcePosition},
        flushes::TenantCuts,
        progress::Answers,
        set_aside::Limits,
    },
    targets::{CompleteThrough, state::TableState},
};

/// The time of a database with no new events is recorded less often, the more rows `TAILRACE.PROGRESS` has.
const IDLE_PROGRESS_PER_ROW: Duration = Duration::from_millis(5);

/// One shared table's view of its databases.
#[derive(Default)]
pub struct Tenants {
    by_database: BTreeMap<String, Tenant>,
    /// The databases that have yet to publish the table, or to become whole in its group.
    awaited: Vec<String>,
    pub limits: Arc<Limits>,
    /// The common cuts that this was worked out from.
    followed: Option<TenantCuts>,
    /// How many rows the sink has in `TAILRACE.PROGRESS`, roughly.
    progress_rows: u32,
    recorded: BTreeMap<String, Recorded>,
    answers: Answers,
}

#[derive(Clone)]
struct Tenant {
    tenancy: Tenancy,
    cut: Cut,
    /// The table has all of the database's rows once it has been loaded up to `cut`.
    is_complete: bool,
    /// The database or its table has been dropped, so no `wait` has to cover it.
    is_gone: bool,
    acknowledged: Option<Acknowledged>,
    /// Changes with each event that the database publishes.
    next_seq: i64,
}

struct Recorded {
    before_ms: Option<i64>,
    at: Instant,
    /// The [`Tenant::next_seq`] at the last two records. Events can be published before one and loaded by the next.
    seqs: [i64; 2],
}

/// Brings the tenants of a table, or of each table of a group, up to these common cuts.
pub fn follow(members: &mut [(&TableState, &mut Tenants)], published: &Published, common: &TenantCuts, is_group: bool) {
    if members.iter().all(|(_, it)| it.followed.as_ref().is_some_and(|followed| Arc::ptr_eq(followed, common))) {
        return;
    }
    members.iter_mut().for_each(|(_, tenants)| tenants.awaited.clear());
    for (database, own) in &published.tenants {
        if members.iter().any(|(state, _)| state.tenants.as_ref().is_some_and(|it| it.only.contains(database))) {
            // A database that the scheduler has yet to see may have published part of a transaction in another table.
            let common = common.get(database).copied().unwrap_or(cut::at(Limit::NOTHING.lsn));
            follow_database(members, published, (database, own), common, is_group && !own.is_gone());
        }
    }
    for (state, tenants) in members {
        let has_table =
            |database: &String| published.tenants.get(database).is_some_and(|it| it.tables.contains_key(&state.table));
        tenants.by_database.retain(|database, _| has_table(database));
        let limit = |(database, tenant): (&String, &Tenant)| {
            (database.clone(), Limit { lsn: tenant.cut.lsn, whole_before: tenant.tenancy.reloaded_at })
        };
        let by_database = tenants.by_database.iter().map(limit).collect();
        tenants.limits = Arc::new(Limits { by_database, others: (!is_group).then_some(Limit::NOTHING) });
        tenants.progress_rows = (published.tables.len() * published.tenants.len()) as u32;
        tenants.followed = Some(common.clone());
    }
}

fn follow_database(
    members: &mut [(&TableState, &mut Tenants)],
    published: &Published,
    (database, own): (&String, &Published),
    common: Cut,
    is_group: bool,
) {
    let common = if own.is_gone() { Cut::default() } else { common };
    let is_current = |checkpoint: &Checkpoint| {
        let generation = published.tables.get(&checkpoint.table).and_then(|it| Some(it.sharing.as_ref()?.generation));
        checkpoint.tenancy.map(|tenancy| tenancy.generation) == generation
    };
    let checkpoints: Vec<Option<&Checkpoint>> = members.iter().map(|(state, _)| own.tables.get(&state.table)).collect();
    let sources: Vec<SourcePosition> = checkpoints.iter().flatten().map(|it| SourcePosition::at(own, it)).collect();
    let is_unpublished = |state: &TableState| !own.is_gone() && own.unpublished().any(|table| *table == state.table);
    let of_group = is_group.then(|| cut::of_group(common, &sources));
    let is_held = of_group.is_some_and(|cut| {
        !cut::is_consistent(cut.lsn, &sources)
            || !checkpoints.iter().flatten().all(|checkpoint| is_current(checkpoint))
            || members.iter().any(|(state, _)| is_unpublished(state))
    });
    let mut sources = sources.into_iter();
    for ((state, tenants), checkpoint) in members.iter_mut().zip(checkpoints) {
        tenants.awaited.extend((is_held || is_unpublished(state)).then(|| database.clone()));
        let Some(checkpoint) = checkpoint.filter(|_| !is_held) else { continue };
        let source = sources.next().expect("each checkpoint has a position");
        let cut =
            of_group.filter(|_| !source.has_ended).unwrap_or_else(|| cut::in_mode(common, checkpoint.mode, &source));
        // Snapshot rows can lie behind any change that was committed before they were read.
        let has_rows = source.consistent_from.is_some_and(|from| cut.lsn.is_none_or(|lsn| from <= lsn));
        let mut tenant = Tenant {
            tenancy: checkpoint.tenancy.unwrap_or_default(),
            cut,
            is_complete: has_rows && is_current(checkpoint),
            is_gone: own.is_gone() || source.has_ended,
            acknowledged: source.acknowledged,
            next_seq: checkpoint.next_seq,
        };
        let history = |tenant: &Tenant| (tenant.tenancy.id, tenant.tenancy.reloaded_at);
        match tenants.by_database.get_mut(database) {
            Some(earlier) if history(earlier) == history(&tenant) && earlier.cut.lsn > cut.lsn && cut.lsn.is_some() => {
                tenant.cut = earlier.cut;
                *earlier = tenant;
            }
            Some(earlier) => *earlier = tenant,
            None => _ = tenants.by_database.insert(database.clone(), tenant),
        }
    }
}

impl Tenants {
    /// Whether the limits take the database's control event at `epoch` into account, so that it may be acted on.
    pub fn covers(&self, database: &str, epoch: i32) -> bool {
        self.by_database.get(database).is_some_and(|tenant| tenant.tenancy.epoch >= epoch)
    }

    /// The limits, with all events of this database before `epoch` within them.
    pub fn limits_through(&self, database: &str, epoch: i32) -> Arc<Limits> {
        let mut by_database = self.limits.by_database.clone();
        let limit = by_database.entry(database.to_owned()).or_insert(Limit::NOTHING);
        limit.whole_before = limit.whole_before.max(epoch);
        Arc::new(Limits { by_database, others: self.limits.others })
    }

    /// Whether some `wait` command concerns the table, and has not been answered.
    pub fn has_open_wait(&self, loader: &Loader) -> Result<bool> {
        loader.context.commands.with(|commands| commands.waits(loader.table()).any(|(at, _)| !self.has_answered(at)))
    }

    fn has_answered(&self, offset: i64) -> bool {
        self.answers.whole >= Some(offset) || self.answers.narrow.contains(&offset)
    }

    /// The answers that a flush at the present limits would give, if any of them is new.
    pub fn new_answers(&self, loader: &Loader) -> Result<Option<Answers>> {
        let (table, lost) = (loader.table(), loader.state.tenants.iter().flat_map(|tenants| &tenants.lost));
        let mut answers = Answers { whole: self.answers.whole, narrow: Vec::new() };
        loader.context.commands.with(|commands| {
            // A lower offset than before means that the topic has been created again.
            answers.whole.take_if(|whole| *whole >= commands.next_offset());
            for (offset, databases) in commands.waits(table) {
                let satisfies = |(database, tenant): (&String, &Tenant)| {
                    let name = StreamName { table, database: Some(database) };
                    tenant.is_gone
                        || tenant.is_complete
                            && tenant.acknowledged.is_some_and(|it| it.satisfies(commands, name, offset, tenant.cut))
                };
                let mut chosen =
                    self.by_database.iter().filter(|(database, _)| databases.contains(database)).peekable();
                let is_satisfied = self.has_answered(offset)
                    || chosen.peek().is_some()
                        && chosen.all(satisfies)
                        && !self.awaited.iter().chain(lost.clone()).any(|database| databases.contains(database));
                match databases.is_all() {
                    true => answers.whole = answers.whole.max(is_satisfied.then_some(offset)),
                    false => answers.narrow.extend(is_satisfied.then_some(offset)),
                }
            }
        })?;
        let is_new = answers.whole > self.answers.whole || answers.narrow.iter().any(|at| !self.has_answered(*at));
        Ok(is_new.then_some(answers))
    }

    /// Records what each database is complete up to, after a flush at which the table had caught up.
    pub fn record_progress(&mut self, loader: &mut Loader, is_last: bool) -> Result<()> {
        let (progress, answers) = (loader.context.progress.clone(), self.new_answers(loader)?);
        let state = loader.state.tenants.as_ref().expect("the table is shared");
        let pause =
            if is_last || answers.is_some() { Duration::ZERO } else { IDLE_PROGRESS_PER_ROW * self.progress_rows };
        self.recorded.retain(|database, _| self.by_database.contains_key(database));
        for (database, tenant) in &self.by_database {
            let before_ms = tenant.cut.before_ms.filter(|_| tenant.is_complete && state.is_settled(database));
            let earlier = self.recorded.get(database);
            let is_due = |it: &Recorded| {
                before_ms > it.before_ms
                    && (it.before_ms.is_none() || it.seqs[0] != tenant.next_seq || it.at.elapsed() >= pause)
            };
            if earlier.is_none_or(is_due) {
                progress.record(
                    loader.progress_row(database, before_ms.map_or(CompleteThrough::Unchanged, CompleteThrough::At)),
                );
                // A database's first time is written at once, as a table's is.
                loader.has_unrecorded_load |= before_ms.is_some() && earlier.is_none_or(|it| it.before_ms.is_none());
                let seqs = [earlier.map_or(0, |it| it.seqs[1]), tenant.next_seq];
                self.recorded.insert(database.clone(), Recorded { before_ms, at: Instant::now(), seqs });
            }
        }
        if std::mem::take(&mut loader.has_unrecorded_load) {
            progress.request_write();
        }
        if let Some(answers) = answers {
            progress.answer_wait(loader.table(), answers.clone());
            self.answers = answers;
        }
        Ok(())
    }
}
