//! Rules that say what to do at a schema change, in the syntax of GoldenGate's `DDL ... EVENTACTIONS`.
//!
//! A rule is a list of `INCLUDE` and `EXCLUDE` clauses. It does not apply to a change that any `EXCLUDE` matches.
//! Otherwise its first matching `INCLUDE` gives the actions.

mod parser;

use super::{Pattern, TableName, change::Change};

pub const DEFAULT_SINK_RULE: &str = "DDL INCLUDE OPTYPE (ALTER, DROP, RENAME) EVENTACTIONS (REPORT, STOP)";

#[derive(Clone, Debug, PartialEq)]
pub struct Rule(Vec<Clause>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Clause {
    exclude: bool,
    /// `OPTYPE`. `None` matches every kind of change.
    changes: Option<Vec<Change>>,
    /// `OBJNAME`. `None` matches every table.
    tables: Option<Pattern>,
    /// `NOSQL`: the clause matches only a change for which the target has to run no statement.
    only_without_sql: bool,
    actions: Actions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Actions {
    pub log: Option<Level>,
    pub report: bool,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Info,
    Warning,
}

/// Ordered by severity: where an event has several changes, the last of these variants wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Ignore,
    Apply,
    Suspend,
    Stop,
}

impl Actions {
    /// Whether the table waits at the change.
    pub fn holds(&self) -> bool {
        self.outcome >= Some(Outcome::Suspend)
    }
}

impl Rule {
    fn decide(&self, table: &TableName, change: Change) -> Option<Actions> {
        let mut matching = self.0.iter().filter(|clause| {
            !clause.only_without_sql
                && clause.changes.as_ref().is_none_or(|changes| changes.contains(&change))
                && clause.tables.as_ref().is_none_or(|tables| tables.matches(table))
        });
        if matching.clone().any(|clause| clause.exclude) {
            return None;
        }
        matching.next().map(|clause| clause.actions)
    }

    /// Whether the rule uses `APPLY`, `IGNORE` or `NOSQL`, which only a sink can carry out.
    pub fn needs_target(&self) -> bool {
        let alters = |clause: &Clause| matches!(clause.actions.outcome, Some(Outcome::Apply | Outcome::Ignore));
        self.0.iter().any(|clause| alters(clause) || clause.only_without_sql)
    }

    /// The rule as it applies to a change that needs no SQL in the target. Otherwise a `NOSQL` clause matches nothing.
    pub fn without_sql(&self) -> Rule {
        Rule(self.0.iter().map(|clause| Clause { only_without_sql: false, ..clause.clone() }).collect())
    }
}

/// The first rule that matches a change decides it.
pub fn decide(rules: &[Rule], table: &TableName, change: Change) -> Actions {
    rules.iter().find_map(|rule| rule.decide(table, change)).unwrap_or_default()
}

/// Combines the actions for an event with several changes: every log line and report that any change asks for, and the
/// most severe outcome.
pub fn decide_all(rules: &[Rule], table: &TableName, changes: &[Change]) -> Actions {
    changes.iter().map(|change| decide(rules, table, *change)).fold(Actions::default(), |all, one| Actions {
        log: all.log.max(one.log),
        report: all.report || one.report,
        outcome: all.outcome.max(one.outcome),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(rules: &[&str], table: &str, change: Change) -> Option<Outcome> {
        let rules: Vec<Rule> = rules.iter().map(|rule| rule.parse().unwrap()).collect();
        decide(&rules, &table.parse::<Pattern>().unwrap().exact().unwrap(), change).outcome
    }

    #[test]
    fn an_exclude_wins_inside_its_rule_and_the_first_matching_rule_decides() {
        let rules = [
            "ddl include optype 'add_column' objname \"Sales.*\" eventactions (log warning, apply)",
            "DDL INCLUDE ALL EVENTACTIONS (REPORT, STOP) EXCLUDE OPTYPE TRUNCATE EXCLUDE OBJNAME [a b].[c]]d]",
            "DDL INCLUDE OPTYPE (ALTER) EVENTACTIONS (SUSPEND)",
        ];
        assert_eq!(outcome(&rules, "sales.x", Change::AddColumn), Some(Outcome::Apply));
        assert_eq!(outcome(&rules, "dbo.x", Change::AddColumn), Some(Outcome::Stop));
        assert_eq!(outcome(&rules, "dbo.x", Change::Truncate), None);
        assert_eq!(outcome(&rules, "[a b].[c]]d]", Change::Key), Some(Outcome::Suspend));
        assert_eq!(outcome(&rules, "[a b].[c]]d]", Change::Drop), None);
    }
}
