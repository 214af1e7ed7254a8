//! Gives each source table the name of its target table.
//!
//! A table that has a state keeps its target. A new one gets the name from the `target` template or, if another table
//! has that name, the same name with a suffix. Names are given out in a fixed order, so processes that see the same
//! tables and states reach the same result without talking to each other.

use std::collections::{BTreeMap, BTreeSet};

use super::groups::Groups;
use crate::{
    config::{self, Pipeline, TableOptions, TargetTemplate},
    kafka::journal::ControlLog,
    model::{
        Error, Result, TableName,
        sharding::{Assignor, Ownership},
    },
    targets::{
        self, names,
        state::{Stored, TableState},
    },
};

/// A table to load, and where it goes.
pub struct Assignment {
    pub table: TableName,
    pub options: TableOptions,
    /// An error if no target can be given to it.
    pub placement: Result<Placement>,
}

pub enum Placement {
    /// This sink has a state for the target.
    Existing(Box<Stored>),
    /// The target has no state yet. A table of that name may still exist.
    New(TableName),
}

impl Placement {
    pub fn target(&self) -> &TableName {
        match self {
            Placement::Existing(stored) => &stored.state.target,
            Placement::New(target) => target,
        }
    }

    pub fn state(&self) -> Option<&TableState> {
        match self {
            Placement::Existing(stored) => Some(&stored.state),
            Placement::New(_) => None,
        }
    }
}

pub struct Assignments<'a> {
    pipeline: &'a Pipeline,
    sink: &'a config::Sink,
    states: BTreeMap<TableName, Stored>,
    /// The source tables that [`Assignments::take_new`] has already considered.
    assigned: BTreeSet<TableName>,
    /// The targets that have a state or have been given out, in upper case, since a target may ignore case.
    taken: BTreeSet<TableName>,
}

impl<'a> Assignments<'a> {
    pub fn new(pipeline: &'a Pipeline, sink: &'a config::Sink, states: BTreeMap<TableName, Stored>) -> Self {
        let taken = states.keys().map(names::folded).collect();
        Self { pipeline, sink, states, assigned: BTreeSet::new(), taken }
    }

    /// The targets that this process must claim: those of its own tables that have a state.
    pub fn claimable(mut self, log: &ControlLog, assignor: &Assignor, groups: &Groups) -> Vec<TableName> {
        let existing = |assignment: Assignment| match assignment.placement {
            Ok(Placement::Existing(stored)) if groups.ownership(assignor, &assignment.table) == Ownership::Serve => {
                Some(stored.state.target)
            }
            _ => None,
        };
        self.take_new(log).into_iter().filter_map(existing).collect()
    }

    /// Assigns the tables that the pipeline file selects and that no earlier call has returned.
    pub fn take_new(&mut self, log: &ControlLog) -> Vec<Assignment> {
        // A table that has a state is included even if its control events are gone, so that its task reports the loss.
        let loaded = self.states.values().filter(|stored| self.is_ours(stored)).map(|stored| &stored.state.table);
        let known: BTreeSet<&TableName> = log.keys().chain(loaded).collect();
        if known.iter().all(|table| self.assigned.contains(table)) {
            return Vec::new();
        }
        let mut selected = self.pipeline.tables.select_for_sink(known.iter().copied());
        selected.retain(|table, _| !self.assigned.contains(table));
        self.assigned = known.into_iter().cloned().collect();
        let assign = |(table, options): (TableName, TableOptions)| Assignment {
            placement: self.place(&table, &options, log),
            table,
            options,
        };
        selected.into_iter().map(assign).collect()
    }

    /// Foresees the assignments of those `expected` tables that [`Assignments::take_new`] has not considered.
    pub fn take_expected(&mut self, log: &ControlLog, expected: &[TableName]) -> Vec<Assignment> {
        let published = log.values().find_map(|events| Some(events.last()?.database.clone()));
        let configured = self.pipeline.source.as_ref().map(|source| source.database.clone());
        let database = published.or(configured).unwrap_or_default();
        let mut selected = self.pipeline.tables.select_for_sink(self.assigned.iter().chain(expected));
        selected.retain(|table, _| !self.assigned.contains(table));
        let assign = |(table, options): (TableName, TableOptions)| Assignment {
            placement: self.place_from(&database, &table, &options),
            table,
            options,
        };
        selected.into_iter().map(assign).collect()
    }

    fn is_ours(&self, stored: &Stored) -> bool {
        stored.state.pipeline == self.pipeline.name && stored.state.sink == self.sink.name
    }

    fn existing(&self, table: &TableName, stored: &Stored) -> Option<Placement> {
        (self.is_ours(stored) && stored.state.table == *table).then(|| Placement::Existing(Box::new(stored.clone())))
    }

    fn place(&mut self, table: &TableName, options: &TableOptions, log: &ControlLog) -> Result<Placement> {
        let Some(latest) = log.get(table).and_then(|events| events.last()) else {
            let placement = self.states.values().find_map(|stored| self.existing(table, stored));
            return Ok(placement.expect("a table is known from the log or from its state"));
        };
        if latest.shape.is_shared() && options.target.as_ref().unwrap_or(&self.sink.target).names_database() {
            return Err(Error::table(TargetTemplate::SHARED));
        }
        self.place_from(&latest.database, table, options)
    }

    /// Places one table of the source `database`. The control topic need not know the table yet.
    pub fn place_from(&mut self, database: &str, table: &TableName, options: &TableOptions) -> Result<Placement> {
        let naming = &targets::spec(self.sink).names;
        let plain = naming.table(&options.target.as_ref().unwrap_or(&self.sink.target).fill(database, table));
        if self.pipeline.writes_to_its_source() && names::folded(&plain) == names::folded(table) {
            return Err(Error::table(
                "its target would be the table itself. Set `target`, or another database under [sink.sqlserver]",
            ));
        }
        let candidates = [plain.clone(), naming.suffixed(&plain, table)];
        if let Some(placement) = candidates.iter().find_map(|target| self.existing(table, self.states.get(target)?)) {
            return Ok(placement);
        }
        for target in candidates {
            match self.states.get(&target) {
                Some(other) if !self.is_ours(other) => {
                    let owner = other.state.describe_owner();
                    return Err(Error::table(format!(
                        "its target {owner}. Give one of the two tables another `target`"
                    )));
                }
                None if self.taken.insert(names::folded(&target)) => {
                    if target != plain {
                        tracing::warn!("{table} goes to {target}, because another table has the name {plain}");
                    }
                    return Ok(Placement::New(target));
                }
                _ => {}
            }
        }
        Err(Error::table(format!("other tables have taken its target {plain}. Give it another `target`")))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        config::Write,
        model::control::{ControlEvent, ControlKind},
        sink::fixtures::{control, pipeline, state_after},
        targets::state::States,
    };

    fn start(name: &str) -> ControlEvent {
        ControlEvent { table: TableName::new("dbo", name), ..control(ControlKind::Start, 1, &[0]) }
    }

    fn log(names: &[&str]) -> ControlLog {
        names.iter().map(|name| (start(name).table, vec![Arc::new(start(name))])).collect()
    }

    /// The state of `DBO.ITEM`, into which the sink of this name loads `dbo.<name>`.
    fn states(sink: &str, name: &str) -> States {
        let state = TableState { sink: sink.to_owned(), ..state_after(Write::Merge, &start(name)) };
        States::from([(
            state.target.clone(),
            Stored { owner: String::new(), version: 0, state_table: String::new(), state },
        )])
    }

    fn describe(assignments: Vec<Assignment>) -> Vec<String> {
        let describe = |Assignment { table, placement, .. }| match placement {
            Ok(Placement::New(target)) => format!("{}: new {}", table.name, target.name),
            Ok(Placement::Existing(stored)) => format!("{}: existing {}", table.name, stored.state.target.name),
            Err(refusal) => refusal.message,
        };
        assignments.into_iter().map(describe).collect()
    }

    fn assign(states: States, names: &[&str]) -> Vec<String> {
        let pipeline = pipeline("");
        describe(Assignments::new(&pipeline, pipeline.sink().unwrap(), states).take_new(&log(names)))
    }

    fn suffix(name: &str) -> String {
        start(name).table.suffix().to_uppercase()
    }

    #[test]
    fn of_two_tables_with_one_target_name_the_second_gets_a_suffix() {
        let expected = ["Item: new ITEM".to_owned(), format!("item: new ITEM_{}", suffix("item"))];
        assert_eq!(assign(States::new(), &["item", "Item"]), expected);
    }

    #[test]
    fn a_table_keeps_its_target_when_a_namesake_appears() {
        let expected = [format!("Item: new ITEM_{}", suffix("Item")), "item: existing ITEM".to_owned()];
        assert_eq!(assign(states("default", "item"), &["item", "Item"]), expected);
    }

    #[test]
    fn a_loaded_table_is_assigned_even_if_its_control_events_are_gone() {
        assert_eq!(assign(states("default", "item"), &[]), ["item: existing ITEM"]);
    }

    #[test]
    fn the_target_of_another_sink_is_refused() {
        let refusal = &assign(states("other", "item"), &["item"])[0];
        assert!(refusal.contains("sink `other`"), "{refusal}");
    }

    #[test]
    fn each_table_is_assigned_once_under_the_configured_name() {
        let pipeline = pipeline("target = '{schema}.{database}_{table}'");
        let mut assignments = Assignments::new(&pipeline, pipeline.sink().unwrap(), States::new());
        assert_eq!(describe(assignments.take_new(&log(&["b"]))), ["b: new SHOP_B"]);
        assert_eq!(describe(assignments.take_new(&log(&["a", "b"]))), ["a: new SHOP_A"]);
        assert!(assignments.take_new(&log(&["a", "b"])).is_empty());
    }
}
