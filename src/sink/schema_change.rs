//! Deciding on a schema change of the source: apply it to the target, ignore it, or wait for an operator.
//!
//! An operator's `ddl apply` or `ddl skip` comes first, and otherwise the sink's DDL rules decide. Nothing here does
//! I/O: `table::alter` carries the decision out, and the `ddl` commands show it.

use std::sync::Arc;

use super::drift;
use crate::{
    config,
    model::{
        Error,
        change::Change,
        command::Commands,
        control::{ControlEvent, pending_dba_statement},
        rules::{self, Actions, Outcome, Rule},
    },
    targets::{
        alteration::Alteration,
        state::{ActualColumns, TableState},
        statements::Sql,
    },
};

/// What one control event changes for a table that is at `state`.
pub struct SchemaChange<'a> {
    pub event: &'a ControlEvent,
    pub state: &'a TableState,
    pub changes: Vec<Change>,
    /// What the DDL rules say of all the changes together. The strictest outcome wins.
    pub actions: Actions,
    rules: Vec<Rule>,
    config: &'a config::Sink,
}

impl<'a> SchemaChange<'a> {
    /// `None` if the event changes nothing.
    pub fn new(config: &'a config::Sink, state: &'a TableState, event: &'a ControlEvent) -> Option<Self> {
        let changes = Some(event.changes_from(&state.shape)).filter(|changes| !changes.is_empty())?;
        let rules: Vec<Rule> = match Alteration::plan(state, event, |_| true).needs_sql() {
            true => config.ddl.clone(),
            false => config.ddl.iter().map(Rule::without_sql).collect(),
        };
        let actions =
            if event.is_initial() { Actions::default() } else { rules::decide_all(&rules, &event.table, &changes) };
        Some(Self { event, state, changes, actions, rules, config })
    }

    /// The changes to apply, or `None` while the table must wait for an operator.
    pub fn to_apply(&self, commands: &Commands) -> Option<Vec<Change>> {
        let by_rule =
            |change: &Change| rules::decide(&self.rules, &self.event.table, *change).outcome == Some(Outcome::Apply);
        match commands.decision(&self.config.name, self.event) {
            Some(true) => Some(self.changes.clone()),
            _ if self.event.is_initial() => Some(self.changes.clone()),
            // A replay does not wait at a change that another target of the same table has already gone past.
            None if self.actions.holds() => {
                (self.event.epoch <= self.state.settled_through).then(|| self.changes.clone())
            }
            Some(false) => Some(Vec::new()),
            None => Some(self.changes.iter().copied().filter(by_rule).collect()),
        }
    }

    /// How the target and its state change if only the `applied` changes are made.
    pub fn alteration(&self, applied: &[Change]) -> Alteration {
        Alteration::plan(self.state, self.event, |change| applied.contains(&change))
    }

    /// Whether someone has already altered the target as this change requires, which counts as a decision to apply it.
    pub fn done_by_hand(&self, sql: &Sql, actual: &ActualColumns) -> bool {
        self.changes.iter().all(|change| change.is_alter()) && self.alteration(&self.changes).done_by_hand(sql, actual)
    }

    /// Describes the change, with the SQL that would apply it to a target whose columns are `actual`.
    pub fn report(&self, sql: &Sql, actual: &ActualColumns, dba_statement: Option<&str>) -> String {
        let mut report = self.event.report_with(&self.state.shape, dba_statement);
        let mut statements: Vec<String> = self
            .alteration(&self.changes)
            .statements(sql, actual)
            .into_iter()
            .map(|statement| statement + ";")
            .collect();
        if statements.is_empty() {
            statements.push(format!("-- None: {} keeps its columns and its rows.", sql.table(&self.state.target)));
        }
        drift::add_statements(&mut report, sql, statements);
        report
    }

    /// Why the table waits, and how to let it go on. `events` are all of the table's control events.
    pub fn hold(&self, sql: &Sql, actual: &ActualColumns, events: &[Arc<ControlEvent>], commands: &Commands) -> Error {
        let description = match self.actions.report {
            true => self.report(sql, actual, pending_dba_statement(events, &self.event.database)),
            false => self.event.headline(&self.state.shape),
        };
        let mut text = format!("{description}\n{}", self.how_to_settle());
        if let count @ 1.. = self.count_waiting_behind(events, commands) {
            let waits =
                if count == 1 { "1 more change waits".to_owned() } else { format!("{count} more changes wait") };
            let table = self.event.table.argument();
            text += &format!("\n  {waits} behind this one. To see them all, run:\n    tailrace ddl list");
            text += &format!("\n  To apply them all, run:\n    tailrace ddl apply --all {table}");
        }
        Error::drift(text)
    }

    fn count_waiting_behind(&self, events: &[Arc<ControlEvent>], commands: &Commands) -> usize {
        let mut state = self.alteration(&self.changes).state;
        let later = events.iter().filter(|it| it.stream == self.event.stream && it.epoch > self.event.epoch);
        let waits = |event: &&Arc<ControlEvent>| {
            let Some(change) = SchemaChange::new(self.config, &state, event) else { return false };
            let waits = change.to_apply(commands).is_none();
            state = change.alteration(&change.changes).state;
            waits
        };
        later.filter(waits).count()
    }

    /// The end of a report, which names the commands that let the table go on. Each has a line of its own, so that
    /// pasting a line into a shell cannot run both.
    pub fn how_to_settle(&self) -> String {
        let table = self.event.table.argument();
        format!(
            "  To go on, run:\n    tailrace ddl apply {table}\n  Or, to leave the target as it is:\n    tailrace ddl skip {table}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::Write,
        model::{
            command::{Command, Request},
            control::ControlKind,
        },
        sink::fixtures::{STREAM, control, pipeline, shape, state_after, table},
    };

    const BOTH: [Change; 2] = [Change::AddColumn, Change::DropColumn];
    const APPLY_ADDS: &str = "DDL INCLUDE OPTYPE ADD_COLUMN EVENTACTIONS (APPLY)";

    fn state() -> TableState {
        state_after(Write::Merge, &control(ControlKind::Start, 1, &[0]))
    }

    /// What is applied of a change at epoch 2 that drops one column and adds another.
    fn applied(sink_keys: &str, state: &TableState, commands: &Commands) -> Option<Vec<Change>> {
        let event = ControlEvent { shape: shape(&[(1, "id"), (3, "price")]), ..control(ControlKind::Ddl, 2, &[0]) };
        SchemaChange::new(pipeline(sink_keys).sink().unwrap(), state, &event).unwrap().to_apply(commands)
    }

    fn decision(sink: &str, epoch: i32, apply: bool) -> Commands {
        let request = Request::Settle { sink: sink.to_owned(), stream: STREAM, epoch, apply };
        let mut commands = Commands::default();
        commands.add((0, 0, Command::new(table(), Default::default(), request)));
        commands
    }

    #[test]
    fn each_change_follows_its_own_rule_but_one_that_waits_holds_them_all() {
        let with_rest = |action| {
            let rules = format!("ddl = ['{APPLY_ADDS}', 'DDL INCLUDE ALL EVENTACTIONS ({action})']");
            applied(&rules, &state(), &Commands::default())
        };
        assert_eq!(with_rest("APPLY"), Some(BOTH.to_vec()));
        assert_eq!(with_rest("IGNORE"), Some(vec![Change::AddColumn]));
        assert_eq!(with_rest("SUSPEND"), None);
    }

    #[test]
    fn by_default_a_change_waits_for_a_decision_on_this_sink_and_this_epoch() {
        let after = |commands| applied("", &state(), &commands);
        assert_eq!(after(Commands::default()), None);
        assert_eq!(after(decision("default", 2, true)), Some(BOTH.to_vec()));
        assert_eq!(after(decision("default", 2, false)), Some(Vec::new()));
        assert_eq!(after(decision("default", 1, true)), None);
        assert_eq!(after(decision("other", 2, true)), None);
    }

    #[test]
    fn a_replay_does_not_wait_at_a_change_that_another_target_has_passed() {
        let through = |settled_through| applied("", &TableState { settled_through, ..state() }, &Commands::default());
        assert_eq!((through(1), through(2)), (None, Some(BOTH.to_vec())));
    }
}
