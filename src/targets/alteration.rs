//! Plans the DDL by which a target table follows a schema change, and finds drift in a table that others have altered.
//!
//! DDL cannot share a transaction with the state, so a sink can crash between any two statements. That is harmless: no
//! step destroys data, and each step looks at the table's actual columns to see whether it is already done.

use super::{
    names,
    state::{ActualColumn, ActualColumns, Retired, TableState, TargetColumn},
    statements::Sql,
};
use crate::model::{Shape, TargetType, change::Change, control::ControlEvent, shape::Difference};

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Add {
        name: String,
        target_type: TargetType,
    },
    Widen {
        name: String,
        target_type: TargetType,
    },
    Rename {
        from: String,
        to: String,
    },
    /// Renames a column to `aside`, with its values, and adds a new column under its old name.
    Replace {
        name: String,
        aside: String,
        old_type: TargetType,
        target_type: TargetType,
    },
    /// The source has dropped the column. The target keeps it, with its values.
    Keep {
        name: String,
    },
}

pub struct Alteration {
    steps: Vec<Step>,
    /// The table's state once the steps are done. Its epoch has not advanced yet.
    pub state: TableState,
}

impl Alteration {
    /// Plans the steps from the state's shape to the event's. `applies` says which kinds of change to follow.
    pub fn plan(state: &TableState, event: &ControlEvent, applies: impl Fn(Change) -> bool) -> Alteration {
        let (before, after): (&Shape, &Shape) = (&state.shape, &event.shape);
        let mut plan = Alteration { steps: Vec::new(), state: TableState { shape: after.clone(), ..state.clone() } };
        for column in &mut plan.state.columns {
            column.column_id =
                column.column_id.and_then(|id| before.successor(before.column(id)?, after)).map(|new| new.id);
        }
        for difference in before.differences(after) {
            match difference {
                // A new key cannot be skipped, whatever the DDL rules say, because later events are keyed by it.
                Difference::Key { .. } => plan.state.key_since = Some(event.seq),
                _ if !applies(difference.change()) => {}
                Difference::Dropped(old) => {
                    plan.steps.extend(state.column_for(old.id).map(|column| Step::Keep { name: column.name.clone() }))
                }
                Difference::Added(new) => {
                    let filled = plan.state.columns.iter().filter(|other| other.column_id.is_some());
                    let name = state.name_for(new, filled.map(|other| other.name.as_str()));
                    plan.install(new.id, name, state.spec().type_for(new.sql_type), event.epoch);
                }
                Difference::Renamed { new, .. } => {
                    let others = plan.state.columns.iter().filter(|other| other.column_id != Some(new.id));
                    let to = state.name_for(new, others.map(|other| other.name.as_str()));
                    if let Some(column) = plan
                        .state
                        .columns
                        .iter_mut()
                        .find(|column| column.column_id == Some(new.id) && column.name != to)
                    {
                        plan.steps.push(Step::Rename { from: std::mem::replace(&mut column.name, to.clone()), to });
                    }
                }
                Difference::Altered { new, .. } => {
                    plan.retype(new.id, state.spec().type_for(new.sql_type), event.epoch)
                }
            }
        }
        // A merged table that loses its key needs more metadata columns. No other change adds any.
        for (name, target_type) in plan.state.metadata_columns().into_iter().skip(state.metadata_columns().len()) {
            plan.steps.push(Step::Add { name: name.to_owned(), target_type });
        }
        if plan.state.matched_columns() != state.matched_columns() {
            plan.state.sentinels.forget_keys();
        }
        for (was, column) in state.columns.iter().zip(&mut plan.state.columns) {
            if let (Some(column_id), None) = (was.column_id, column.column_id) {
                column.retired = Some(Retired { stream: event.stream, epoch: event.epoch, column_id });
            }
        }
        plan
    }

    fn retype(&mut self, column_id: i32, target_type: TargetType, epoch: i32) {
        let spec = self.state.spec();
        let Some(column) = self.state.columns.iter_mut().find(|column| column.column_id == Some(column_id)) else {
            return;
        };
        let name = column.name.clone();
        match (column.target_type, target_type) {
            (old, new) if old.holds(new) => {}
            (old, new) if ActualColumn::created_as(spec, old).can_widen(spec, new) => {
                column.target_type = target_type;
                self.steps.push(Step::Widen { name, target_type });
            }
            _ => self.install(column_id, name, target_type, epoch),
        }
    }

    /// Adds an empty column `name`, and moves aside any column that has that name. The source reloads the table to fill
    /// the new column.
    fn install(&mut self, column_id: i32, name: String, target_type: TargetType, epoch: i32) {
        let rules = &self.state.spec().names;
        let step = match self.state.columns.iter_mut().find(|column| names::same(&column.name, &name)) {
            Some(old) => {
                (old.column_id, old.name) = (None, rules.shorten(format!("{name}_TR_OLD_{epoch}")));
                Step::Replace { name: name.clone(), aside: old.name.clone(), old_type: old.target_type, target_type }
            }
            None => Step::Add { name: name.clone(), target_type },
        };
        self.steps.push(step);
        self.state.columns.push(TargetColumn::new(column_id, name, target_type));
    }

    /// The statements that still have to run on a table whose columns are `actual`.
    pub fn statements(&self, sql: &Sql, actual: &ActualColumns) -> Vec<String> {
        let target = &self.state.target;
        let remaining = |step: &Step| match step {
            Step::Add { name, target_type } => make_fit(sql, &self.state, name, *target_type, actual),
            Step::Widen { name, target_type } => {
                let narrow = actual.get(name).filter(|found| !found.holds(*target_type));
                Vec::from_iter(narrow.map(|found| sql.retype_column(&self.state, name, *target_type, found)))
            }
            Step::Rename { from, to } if actual.contains_key(from) => vec![sql.rename_column(target, from, to)],
            Step::Replace { name, aside, old_type, target_type } => match actual.get(name) {
                None => vec![sql.add_column(target, name, *target_type)],
                Some(found)
                    if found.holds(*target_type)
                        && (actual.contains_key(aside) || found.target_type != Some(*old_type)) =>
                {
                    Vec::new()
                }
                Some(_) => vec![sql.rename_column(target, name, aside), sql.add_column(target, name, *target_type)],
            },
            _ => Vec::new(),
        };
        self.steps.iter().flat_map(remaining).collect()
    }

    pub fn needs_sql(&self) -> bool {
        self.steps.iter().any(|step| !matches!(step, Step::Keep { .. }))
    }

    /// Whether someone has already altered the table to match. A change with no steps never counts as done by hand,
    /// since the table cannot show it.
    pub fn done_by_hand(&self, sql: &Sql, actual: &ActualColumns) -> bool {
        let is_unfilled =
            |name: &String| self.state.columns.iter().any(|column| column.name == *name && column.column_id.is_none());
        let kept = |step: &Step| matches!(step, Step::Keep { name } if actual.contains_key(name) && is_unfilled(name));
        !self.steps.is_empty() && !self.steps.iter().any(kept) && self.statements(sql, actual).is_empty()
    }
}

/// The statements that give the table a column `name` that holds `wanted`. An existing column that cannot be widened is
/// renamed, so its values are kept.
fn make_fit(sql: &Sql, state: &TableState, name: &str, wanted: TargetType, actual: &ActualColumns) -> Vec<String> {
    let target = &state.target;
    let add = sql.add_column(target, name, wanted);
    match actual.get(name) {
        None => vec![add],
        Some(found) if found.holds(wanted) => Vec::new(),
        Some(found) if found.can_widen(state.spec(), wanted) => {
            vec![sql.retype_column(state, name, wanted, found)]
        }
        Some(_) => vec![sql.rename_column(target, name, &state.spec().names.shorten(format!("{name}_ALTERED"))), add],
    }
}

/// Finds the columns that are no longer as the state says. Returns, for each, a description of the difference and the
/// statements that repair it.
pub fn target_drift(state: &TableState, sql: &Sql, actual: &ActualColumns) -> Vec<(String, Vec<String>)> {
    let loaded = state.loaded().map(|(_, column)| (column.name.as_str(), column.target_type));
    let drifted = |(name, expected): (&str, TargetType)| {
        let difference = match actual.get(name) {
            None => format!("- {name} {}", state.spec().type_name(expected)),
            Some(found) if found.holds(expected) => return None,
            Some(found) => format!("~ {name} {} -> {}", state.spec().type_name(expected), found.declared),
        };
        Some((difference, make_fit(sql, state, name, expected, actual)))
    };
    let mut drift: Vec<_> = loaded.chain(state.metadata_columns()).filter_map(drifted).collect();

    // NOT NULL is drift wherever a load might write NULL. Events can have NULL in any column but the key, and the sink
    // writes nothing to a column that someone else has added. On a target that enforces constraints, a NOT NULL that
    // mirrors the source's is accepted, and the server refuses the rare NULL itself.
    let never_null = |name: &str, column: &ActualColumn| match state.loaded().find(|(_, target)| target.name == name) {
        Some((source, _)) => {
            state.shape.key.contains(&source.id) || state.spec().capabilities.enforces_constraints && !source.nullable
        }
        None => column.has_default || state.metadata_columns().iter().any(|(own, _)| *own == name),
    };
    for (name, column) in actual.iter().filter(|(name, column)| !column.nullable && !never_null(name, column)) {
        drift.push((
            format!("~ {name} {} NULL -> NOT NULL", column.declared),
            vec![sql.allow_null(&state.target, name, column)],
        ));
    }
    drift
}
