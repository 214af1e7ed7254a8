//! Commits the loads of one or more tables: their changes and their next states, in one transaction.
//!
//! A state has the Kafka offsets, so rows and offsets advance together or not at all. The transaction ends with a
//! compare-and-swap of each state, which changes no row if another sink has claimed the table or committed since. The
//! transaction then fails, and no event is loaded twice.
//!
//! A load also checks the previous load's sentinel rows before it changes anything, and stores new ones.

use tracing::debug;

use super::{hooks::Hooks, load_steps::LoadSteps, not_in_effect};
use crate::{
    config::Write,
    model::Result,
    targets::{
        changes::Change,
        commit::{Failure, Load, Loaded, Route},
        names::state_tables,
        session::{PolicyCheck, Session, Step, overtaken},
        state::{Stored, TableState},
        statements::{
            Sql, chunks, foreign_keys, sentinels,
            swaps::{Swap, is_unaltered, swap_together},
        },
        transaction::{Swaps, Transaction},
    },
};

/// The condition that the target still has its sentinel rows. At most one field is set: the place where the commit
/// checks it.
#[derive(Default)]
struct SentinelCheck {
    /// In a statement of its own, ahead of the table's others.
    first: Option<String>,
    in_merge: Option<String>,
    in_swap: Option<String>,
}

impl SentinelCheck {
    /// The check has to come before any row is updated or deleted. Where statements are costly, a load that begins with
    /// a MERGE puts it there. One that only inserts cannot hide a missing sentinel, so it puts the check into the swap.
    fn of(sql: &Sql, Load { changes, next, options, .. }: &Load) -> SentinelCheck {
        // A refresh replaces all rows, so it does not matter what the table had before.
        let condition =
            sentinels::has_last_load(sql, next).filter(|_| changes.changes_target() && next.write != Write::Replace);
        let is_plain = options.pre_sql.is_empty() && sql.spec().capabilities.minimizes_statements;
        let goes_by = |change: &Change, route| change.set().is_some_and(|set| set.route == route);
        let only_adds = changes.list.iter().all(|change| goes_by(change, Route::Copy))
            && options.post_sql.is_empty()
            && next.sentinels.swept_below.is_none();
        if is_plain && changes.list.first().is_some_and(|change| goes_by(change, Route::Merge)) {
            SentinelCheck { in_merge: condition, ..SentinelCheck::default() }
        } else if is_plain && only_adds {
            SentinelCheck { in_swap: condition, ..SentinelCheck::default() }
        } else {
            SentinelCheck { first: condition, ..SentinelCheck::default() }
        }
    }
}

/// One table's part in the transaction, apart from its steps.
///
/// New sentinels are stored only if they are seen to hold after every hook has run. So the first swap requires them,
/// and the second, as a fallback, stores the state without any. If that one is taken, or if a hook has yet to run
/// outside the transaction, sentinels are added in a second transaction.
struct Plan<'a> {
    stored: &'a Stored,
    hooks: Hooks,
    next: TableState,
    /// `next` without sentinels. `None` if the load leaves the sentinels as they are.
    cleared: Option<TableState>,
    /// What every swap requires.
    conditions: Vec<String>,
    is_complete: Vec<String>,
    /// The load has one batch, and the new sentinels are rows of it. If they are found, the batch was not missing.
    sentinels_prove_batch: bool,
}

impl Plan<'_> {
    fn swaps_with_sentinels(&self) -> bool {
        self.cleared.is_some() && self.hooks.after.is_empty() && !self.next.sentinels.is_empty()
    }

    fn swaps(&self, sql: &Sql) -> Vec<Swap<'_>> {
        let swap = |next| Swap::new(self.stored, next).provided(self.conditions.clone());
        let with_sentinels = self.swaps_with_sentinels().then(|| {
            let unproven = self.is_complete.iter().filter(|_| !self.sentinels_prove_batch).cloned();
            swap(&self.next).provided(unproven).provided(sentinels::has_last_load(sql, &self.next))
        });
        let last = swap(self.cleared.as_ref().unwrap_or(&self.next)).provided(self.is_complete.clone());
        with_sentinels.into_iter().chain([last]).collect()
    }
}

impl dyn Session {
    /// Commits the loads, which come parents first. If it fails and blames one of them, nothing has been committed, and
    /// the others can be tried again. An error for a single load comes from what follows the commit.
    pub(in crate::targets) async fn commit(&mut self, loads: &mut [&mut Load]) -> Result<Vec<Result<Loaded>>, Failure> {
        for (index, load) in loads.iter_mut().enumerate() {
            self.prepare(load).await.map_err(Failure::of(index))?;
        }
        let sql = &self.sql().clone();
        let has_snapshot = loads.iter().any(|load| load.has_foreign_keys && load.changes.has_snapshot());
        let (mut plans, mut steps, mut removals) = (Vec::new(), Vec::new(), Vec::new());
        for (index, load) in loads.iter().enumerate() {
            let (plan, own) = self.plan(load, has_snapshot).await.map_err(Failure::of(index))?;
            steps.extend(own.steps.into_iter().map(|step| (index, step)));
            if !own.removals.is_empty() {
                removals.push((index, Step::Change(foreign_keys::remove_flagged(sql, &plan.next, own.removals))));
            }
            plans.push(plan);
        }
        steps.extend(removals.into_iter().rev());
        steps.extend(loads.iter().any(|load| load.is_trial).then(|| (0, Step::Check("1 = 0".to_owned()))));
        for (index, plan) in plans.iter().enumerate() {
            steps.extend(plan.hooks.post_sql().map(|step| (index, step)));
            self.run_hooks_before(&plan.hooks).await.map_err(Failure::of(index))?;
        }
        let (targets, swaps) = (plans.iter().map(|plan| &plan.next).collect(), swaps(sql, &plans));
        let done = self.run_transaction(Transaction { targets, steps, swaps }).await?;

        let confirmed = if done.may_be_lost { self.have_committed(&plans).await } else { Ok(vec![true; plans.len()]) };
        let mut outcomes = Vec::new();
        for (index, plan) in plans.into_iter().enumerate() {
            let state = match &confirmed {
                Ok(confirmed) if confirmed[index] => self.finish(plan, done.fell_back.contains(&index)).await,
                Ok(_) => Err(not_in_effect()),
                Err(error) => Err(error.clone()),
            };
            outcomes.push(state.map(|state| Loaded { state, definition: loads[index].definition.clone() }));
        }
        loads.iter_mut().for_each(|load| load.changes.list.clear());
        if let Err(error) = self.free_sets().await {
            debug!("sink: cannot free the space of committed batches: {error}");
        }
        Ok(outcomes)
    }

    async fn prepare(&mut self, Load { changes, next, definition, .. }: &mut Load) -> Result<()> {
        if changes.changes_target() {
            // A mask need not show in the table's definition. If a sentinel has a key, a mask on the key makes the
            // sentinel check fail. Otherwise only a closer look at the policies would notice it.
            let is_suspect = next.write.is_keyed() && !next.sentinels.names_a_key();
            let definition = definition.as_deref().filter(|_| changes.writes_values());
            self.check_policies(next, PolicyCheck { reads_values: false, is_suspect, definition }).await?;
        }
        self.send_batches(changes, next, definition).await
    }

    async fn plan<'a>(&mut self, load: &'a Load, has_snapshot: bool) -> Result<(Plan<'a>, LoadSteps)> {
        let (sql, Load { stored, changes, options, .. }) = (&self.sql().clone(), load);
        let hooks = if load.has_hooks() { Hooks::new(sql, &load.next, options)? } else { Hooks::default() };
        let mut check = SentinelCheck::of(sql, load);
        if let Some(condition) = check.first.take_if(|_| !hooks.before.is_empty())
            && !self.holds(&condition).await?
        {
            return Err(overtaken());
        }
        let mut own = self.load_steps(load, check.in_merge, has_snapshot).await?;
        own.steps.splice(..0, check.first.map(Step::Check).into_iter().chain(hooks.pre_sql()));
        let definition = load.definition.as_deref().filter(|_| changes.writes_values());
        let mut unaltered = definition.map(|digest| is_unaltered(sql, &load.next.target, digest));
        own.steps.extend(unaltered.take_if(|_| !self.checks_definition_in_swap()).map(Step::Check));

        let expected = changes.sentinels_after(load.next.sentinels.clone());
        let conflicts = load.next.conflicts + own.conflicts;
        let next = TableState { sentinels: expected.sentinels, conflicts, ..load.next.clone() };
        let renews_sentinels = changes.changes_target() && !next.sentinels.is_suspended;
        let is_one_batch = changes.list.len() == 1 && changes.sets().all(|set| set.samples.len() == 1);
        let plan = Plan {
            stored,
            hooks,
            cleared: renews_sentinels.then(|| TableState { sentinels: next.sentinels.cleared(), ..next.clone() }),
            next,
            conditions: unaltered.into_iter().chain(check.in_swap).collect(),
            is_complete: std::mem::take(&mut own.is_complete),
            sentinels_prove_batch: is_one_batch && expected.has_written,
        };
        Ok((plan, own))
    }

    async fn have_committed(&mut self, plans: &[Plan<'_>]) -> Result<Vec<bool>> {
        let targets = Vec::from_iter(plans.iter().map(|plan| plan.next.target.clone()));
        self.test_states(&targets, |index, now| now.version > plans[index].stored.version).await
    }

    /// Does what follows the commit, and returns the state as it is then stored.
    async fn finish(&mut self, plan: Plan<'_>, fell_back: bool) -> Result<TableState> {
        self.run_hooks_after(&plan.hooks).await?;
        let has_sentinels = plan.swaps_with_sentinels() && !fell_back;
        let (sql, Plan { stored, hooks, mut next, cleared, .. }) = (&self.sql().clone(), plan);
        let Some(cleared) = cleared.filter(|_| !has_sentinels) else { return Ok(next) };
        let holds = sentinels::has_last_load(sql, &next).unwrap_or("1 = 1".to_owned());
        if hooks.after.is_empty() || next.sentinels.is_empty() || !self.holds(&holds).await? {
            self.find_sentinel(&mut next).await?;
        }
        let swaps = [
            Swap::amending(stored, &next).provided(sentinels::has_last_load(sql, &next)).statement(sql),
            Swap::amending(stored, &cleared).statement(sql),
        ];
        Ok(if self.transact(None, Vec::new(), &swaps).await?.fell_back.is_empty() { next } else { cleared })
    }
}

/// The swaps of all plans, in the order in which state tables must be locked.
fn swaps<'a>(sql: &Sql, plans: &[Plan<'_>]) -> Vec<Swaps<'a>> {
    let mut all = Vec::new();
    for state_table in state_tables() {
        let own = plans.iter().enumerate().filter(|(_, plan)| plan.stored.state_table == state_table);
        let (tables, swaps): (Vec<_>, Vec<_>) = own.map(|(index, plan)| (index, plan.swaps(sql))).unzip();
        let statements = |swaps: &Vec<Swap<'_>>| Vec::from_iter(swaps.iter().map(|swap| swap.statement(sql)));
        let each = Vec::from_iter(tables.into_iter().zip(swaps.iter().map(statements)));
        let mut firsts = swaps.into_iter().map(|mut swaps| swaps.remove(0));
        // A statement for several swaps is about as long as they are together.
        for each in chunks(&each, usize::MAX, |(_, statements)| statements[0].len()) {
            let firsts = Vec::from_iter(firsts.by_ref().take(each.len()));
            let together = (firsts.len() > 1).then(|| swap_together(sql, &firsts));
            all.push(Swaps { state_table: Some(state_table), together, each: each.to_vec() });
        }
    }
    all
}
