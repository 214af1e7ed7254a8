//! Turns one table's changes, whose batches have been sent, into the steps of a transaction.

use crate::{
    config::{Deletes, TableOptions, Write},
    model::{Error, Result},
    targets::{
        changes::{Action, BatchSet, Change, applies_alike},
        commit::{BatchContext, Effect, Load, Route},
        session::{SentEvents, Session, Step},
        state::TableState,
        statements::{Contents, StagingTable, apply, effects, foreign_keys, insert, sentinels, tenants},
    },
};

#[derive(Default)]
pub(super) struct LoadSteps {
    pub steps: Vec<Step>,
    /// Conditions for the flagged rows that are to be removed once the table's children have had theirs removed.
    pub removals: Vec<String>,
    /// Conditions that no staged batch is missing.
    pub is_complete: Vec<String>,
    /// Under `insert`, the number of events that disagree with their key's row.
    pub conflicts: u64,
}

/// What a table's statements depend on, besides its changes.
struct Context<'a> {
    load: &'a Load,
    /// A condition without which the first MERGE must fail.
    guard: Option<String>,
    /// Rows are first flagged, and removed in a second round: see `foreign_keys`.
    removes_later: bool,
    drops_deleted_values: bool,
    deletes: Deletes,
}

impl dyn Session {
    /// `guard` is a condition for the first change to check, which must then be a MERGE. `has_snapshot` says whether
    /// the transaction loads snapshot rows into any table with foreign keys.
    pub(super) async fn load_steps(
        &mut self,
        load: &Load,
        guard: Option<String>,
        has_snapshot: bool,
    ) -> Result<LoadSteps> {
        let is_tied = load.has_foreign_keys && load.next.write == Write::Merge;
        let removes_later = is_tied && load.options.deletes == Deletes::Remove;
        let mut context = Context {
            load,
            guard,
            removes_later,
            // A snapshot can read a child whose parent is gone by the time that the parent's table is read.
            drops_deleted_values: removes_later || is_tied && has_snapshot,
            deletes: if removes_later { Deletes::Flag } else { load.options.deletes },
        };
        let (mut out, changes) = (LoadSteps::default(), &load.changes.list);
        if is_tied && let Some(state) = merged_at_once(changes) {
            self.merge_sets(&mut out, &mut context, &state, load.changes.sets().collect()).await?;
            for change in changes.iter().filter(|change| change.set().is_none()) {
                self.add_change(&mut out, &mut context, change).await?;
            }
        } else {
            for change in changes {
                self.add_change(&mut out, &mut context, change).await?;
            }
        }
        Ok(out)
    }

    async fn add_change(&mut self, out: &mut LoadSteps, context: &mut Context<'_>, change: &Change) -> Result<()> {
        let (sql, state) = (&self.sql().clone(), &change.state);
        let set = match &change.action {
            Action::Rows(set) => set,
            // A row can go only after its children, so tables with foreign keys lose a database in the second round.
            Action::Effect(Effect::RemoveDatabase(database, sweep))
                if context.load.has_foreign_keys && state.write == Write::Merge =>
            {
                out.steps.push(Step::Change(effects::sweep_database(sql, state, database, *sweep, Deletes::Flag)));
                out.removals.push(tenants::is_of(sql, state, [database.as_str()]));
                return Ok(());
            }
            Action::Effect(effect) => {
                out.steps.extend(effects::effect(sql, state, effect, context.deletes).into_iter().map(Step::Change));
                if context.removes_later && effect.is_sweep() {
                    out.removals.push("1 = 1".to_owned());
                }
                return Ok(());
            }
        };
        let (id, columns) = (&set.id, &*set.columns);
        out.steps.push(match &set.route {
            Route::Copy => self.insert_rows(id, columns, &sql.table(&state.target), state).await?,
            Route::Refresh(table) => self.insert_rows(id, columns, &sql.in_own_schema(table), state).await?,
            Route::Defer(table) => {
                self.insert_events(id, &sql.in_own_schema(table), columns, batch_context(state)).await?
            }
            Route::Merge => return self.merge_sets(out, context, state, vec![set]).await,
        });
        Ok(())
    }

    async fn merge_sets(
        &mut self,
        out: &mut LoadSteps,
        context: &mut Context<'_>,
        state: &TableState,
        sets: Vec<&BatchSet>,
    ) -> Result<()> {
        let (sql, columns, load) = (&self.sql().clone(), &*sets[0].columns, context.load);
        let mut sent = Vec::new();
        for set in &sets {
            let mut events = self.read_set(&set.id, columns, batch_context(state)).await?;
            out.is_complete.extend(events.is_complete.take());
            sent.push(events);
        }
        let SentEvents { whole, parts, bounds, .. } = union(sent);
        let staging = |from, contents| StagingTable { sql, from, columns, bounds: &bounds, contents };
        let is_one_batch = sets.len() == 1 && sets[0].samples.len() == 1;
        let whole = staging(whole, if is_one_batch { Contents::OneBatch } else { Contents::Batches });
        if state.write == Write::Insert {
            let counted = TableState { conflicts: load.next.conflicts + out.conflicts, ..load.next.clone() };
            out.conflicts +=
                self.count_conflicts(&counted, &insert::conflicts(sql, state, &whole), &load.options).await?;
        }
        if context.removes_later {
            out.removals.push(foreign_keys::is_staged(state, &whole));
        }
        let guard = context.guard.take();
        let apply = |mut source: StagingTable<'_>| {
            if context.drops_deleted_values && !state.counts_copies() {
                source.from = foreign_keys::without_deleted_values(sql, &source);
            }
            if let Some(condition) = &guard {
                source.from = sentinels::guarded(&source.from, condition);
            }
            apply::apply(sql, state, &source, context.deletes)
        };
        // Constraints are checked at the end of each statement. So two rows that exchange unique values, or that refer
        // to each other, must be changed by the same one.
        let parts = parts.filter(|_| state.unique.is_empty() && !load.has_foreign_keys);
        let in_parts = parts.map(|(part, count)| (apply(staging(part, Contents::OneBatch)), count));
        out.steps.push(Step::Apply { at_once: apply(whole), in_parts });
        Ok(())
    }

    /// Counts the events that conflict with their key's row. Fails if they exceed the table's `error_allowance`.
    async fn count_conflicts(&mut self, state: &TableState, conflicts: &str, options: &TableOptions) -> Result<u64> {
        let counted = self.execute(&format!("SELECT COUNT(*) FROM ({conflicts}) AS c")).await?;
        let count: u64 = counted
            .concat()
            .into_iter()
            .flatten()
            .find_map(|count| count.parse().ok())
            .ok_or_else(|| Error::retry("a count is unreadable"))?;
        if count == 0 {
            return Ok(0);
        }
        let first =
            self.execute(&self.sql().first_row(&format!("* FROM ({conflicts}) AS c ORDER BY SEQ"))).await?.concat();
        let names = state.loaded().filter(|(source, _)| state.shape.key.contains(&source.id));
        let key =
            names.zip(first.iter().skip(1).flatten()).map(|((_, column), value)| format!("{} = {value}", column.name));
        let found = format!(
            "{count} events disagree with the existing row for their key, the first with {}",
            key.collect::<Vec<_>>().join(", ").escape_debug()
        );
        let needed = state.errors() + count;
        if needed > options.error_allowance {
            return Err(Error::table(format!(
                "{found}. To keep those rows as they are, raise the table's error_allowance to {needed}"
            )));
        }
        tracing::warn!("{}: {found}. The rows stay as they are", state.table);
        Ok(count)
    }
}

/// If only sweeps come between a table's sets, the state from which one MERGE can apply them all, ahead of the sweeps.
/// Foreign keys need that: a snapshot's rows may agree with their parents only together with the changes that follow.
fn merged_at_once(changes: &[Change]) -> Option<TableState> {
    let first = &changes.iter().find(|change| change.set().is_some())?.state;
    let fits = |change: &Change| match &change.action {
        Action::Rows(set) => set.route == Route::Merge && applies_alike(first, &change.state),
        Action::Effect(effect) => effect.is_sweep(),
    };
    let snapshot_from = changes.iter().rev().find_map(|change| change.state.snapshot_from);
    (!first.counts_copies() && changes.iter().all(fits)).then(|| TableState { snapshot_from, ..first.clone() })
}

fn union(mut sent: Vec<SentEvents>) -> SentEvents {
    if sent.len() == 1 {
        return sent.remove(0);
    }
    let selects: Vec<String> = sent.iter().map(|events| format!("SELECT * FROM {} AS p", events.whole)).collect();
    SentEvents {
        whole: format!("({})", selects.join(" UNION ALL ")),
        parts: None,
        bounds: Vec::new(),
        is_complete: None,
    }
}

fn batch_context(state: &TableState) -> BatchContext {
    BatchContext { corrects_since: state.corrects_since(), sweep: None }
}
