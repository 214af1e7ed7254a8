//! What a table has prepared for its next commit: batches and effects, in order.
//!
//! Consecutive batches that go the same way form a set, and one statement applies a whole set. A batch stays in memory
//! until the commit, unless it is spilled: sent ahead to a session, which must then also run the commit.

use std::sync::{
    Arc, OnceLock, Weak,
    atomic::{AtomicU64, Ordering},
};

use super::{
    batch::{Staged, StagedColumn},
    route::{Effect, Route},
    sentinel_sampling::{Expected, Sample},
    state::{TableState, sentinels::Sentinels},
};

/// Ties the spills of a table, or of all tables of a group, to one of the pool's slots. Clones share it.
#[derive(Clone, Default)]
pub struct Affinity(pub(super) Arc<OnceLock<usize>>);

pub struct Changes {
    pub(super) affinity: Affinity,
    pub(super) list: Vec<Change>,
}

pub(super) struct Change {
    /// The table's state as of this change. The change's statements are written from it.
    pub state: TableState,
    pub action: Action,
}

pub(super) enum Action {
    Effect(Effect),
    Rows(BatchSet),
}

pub(super) struct BatchSet {
    pub id: SetId,
    pub route: Route,
    pub columns: Arc<[StagedColumn]>,
    /// One for each batch, spilled or not.
    pub samples: Vec<Sample>,
    /// The batches after the spilled ones.
    pub in_memory: Vec<Staged>,
}

/// Names a set of batches in a session. Once it is dropped, the session may free the set.
pub struct SetId(Arc<u64>);

/// Tells a session whether a [`SetId`] still exists.
pub struct SetWatch(Weak<u64>);

impl Changes {
    pub fn new(affinity: Affinity) -> Changes {
        Changes { affinity, list: Vec::new() }
    }

    /// Adds the effects `before`, the `rows` and the effects `after`. `state` is the table's state as of these changes.
    /// Its sentinels stay those of the last commit, until the next one has checked them.
    pub fn add(
        &mut self,
        state: &mut TableState,
        before: Vec<Effect>,
        rows: Option<(Staged, Route)>,
        after: Vec<Effect>,
    ) {
        let change = |effect| Change { state: state.clone(), action: Action::Effect(effect) };
        self.list.extend(before.into_iter().map(change));
        // In a table with no key, the events of a batch can all cancel out.
        if let Some((staged, route)) = rows.filter(|(staged, _)| staged.records.num_rows() > 0) {
            self.add_batch(state, staged, route);
        }
        self.list.extend(after.into_iter().map(change));
    }

    fn add_batch(&mut self, state: &TableState, staged: Staged, route: Route) {
        let sample = Sample::of(&staged, &route, state.write);
        // The copies of a row are counted batch by batch.
        let may_join = !(state.counts_copies() && route == Route::Merge);
        match self.list.last_mut() {
            Some(Change { state: earlier, action: Action::Rows(set) })
                if may_join && set.route == route && applies_alike(earlier, state) =>
            {
                earlier.snapshot_from = state.snapshot_from.or(earlier.snapshot_from);
                set.samples.push(sample);
                set.in_memory.push(staged);
            }
            _ => {
                let (id, columns) = (SetId::new(), staged.columns.clone());
                let set = BatchSet { id, route, columns, samples: vec![sample], in_memory: vec![staged] };
                self.list.push(Change { state: state.clone(), action: Action::Rows(set) });
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether the commit will write the source's values to columns that someone may have altered.
    pub fn writes_values(&self) -> bool {
        self.list.iter().any(|change| match &change.action {
            Action::Rows(set) => !matches!(set.route, Route::Defer(_)),
            Action::Effect(effect) => matches!(effect, Effect::MergeDeferred(_) | Effect::ApplyRefresh),
        })
    }

    /// Whether the changes belong to a snapshot, or end one.
    pub(super) fn has_snapshot(&self) -> bool {
        self.list.iter().any(|it| {
            it.state.snapshot_from.is_some() || matches!(&it.action, Action::Effect(effect) if effect.is_sweep())
        })
    }

    pub(super) fn changes_target(&self) -> bool {
        self.list.iter().any(|change| change.set().is_none_or(|set| set.route.reaches_target()))
    }

    pub(super) fn sets(&self) -> impl Iterator<Item = &BatchSet> {
        self.list.iter().filter_map(Change::set)
    }

    pub(super) fn sets_mut(&mut self) -> impl Iterator<Item = &mut BatchSet> {
        self.list.iter_mut().filter_map(|change| match &mut change.action {
            Action::Rows(set) => Some(set),
            Action::Effect(_) => None,
        })
    }

    /// The slot whose session has the spilled batches, if there are any.
    pub(super) fn slot(&self) -> Option<usize> {
        self.affinity.0.get().copied().filter(|_| self.sets().any(|set| set.spilled() > 0))
    }

    /// The sentinels that should hold after these changes, given those that hold before.
    pub(super) fn sentinels_after(&self, sentinels: Sentinels) -> Expected {
        let mut expected = Expected { sentinels, has_written: false };
        for change in &self.list {
            match &change.action {
                Action::Rows(set) => set.samples.iter().for_each(|sample| expected.after_batch(sample)),
                Action::Effect(effect) => expected.after_effect(effect),
            }
        }
        expected
    }

    /// Takes over what `state` has learned about the target since the changes were added: its unique indexes, and the
    /// columns that have been widened.
    pub(super) fn follow_target(&mut self, state: &TableState) {
        for change in &mut self.list {
            change.state.unique.clone_from(&state.unique);
            for column in &mut change.state.columns {
                let present = state.columns.iter().find(|present| present.name == column.name);
                column.target_type = present.map_or(column.target_type, |present| present.target_type);
            }
            if let Action::Rows(set) = &mut change.action {
                set.columns = with_present_types(&set.columns, state);
            }
        }
    }
}

impl Change {
    pub fn set(&self) -> Option<&BatchSet> {
        match &self.action {
            Action::Rows(set) => Some(set),
            Action::Effect(_) => None,
        }
    }
}

impl BatchSet {
    pub fn spilled(&self) -> usize {
        self.samples.len() - self.in_memory.len()
    }
}

impl SetId {
    pub(super) fn new() -> SetId {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        SetId(Arc::new(NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    /// A number that no other set of this process has.
    pub(super) fn number(&self) -> u64 {
        *self.0
    }

    pub(super) fn watch(&self) -> SetWatch {
        SetWatch(Arc::downgrade(&self.0))
    }
}

impl SetWatch {
    pub(super) fn is_dropped(&self) -> bool {
        self.0.strong_count() == 0
    }
}

/// Whether one statement can apply the batches of both states.
pub(super) fn applies_alike(one: &TableState, other: &TableState) -> bool {
    let settings = |state: &TableState| (state.write, state.mode, state.stream, state.key_since, state.last_snapshot);
    let names = |state| StagedColumn::all(state).into_iter().map(|column| column.name);
    settings(one) == settings(other)
        && one.shape == other.shape
        && one.reloads_in_statements() == other.reloads_in_statements()
        && one.metadata_columns() == other.metadata_columns()
        && names(one).eq(names(other))
}

/// A batch's columns have the target types from when it was begun, and a column may have been widened since.
pub(super) fn with_present_types(columns: &[StagedColumn], state: &TableState) -> Arc<[StagedColumn]> {
    let present = |column: &StagedColumn| {
        let target_type = state.column_for(column.column_id).map_or(column.target_type, |target| target.target_type);
        StagedColumn { target_type, ..column.clone() }
    };
    columns.iter().map(present).collect()
}
