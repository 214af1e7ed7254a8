//! What a wait has to know of a pipeline's `databases`.
//!
//! A sink answers for the databases that the source has published. One that was created just before the command is not
//! among them. So the command also waits until the source has listed the servers again, and has begun each database.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    kafka::journal::Published,
    model::{Databases, Result, TableName, checkpoint::Presence, command::Commands},
    ops::{databases, status::report::Process},
    service::State,
};

const REASONS_SHOWN: usize = 10;

/// The chosen databases at one moment. It is empty for a pipeline with one `database`.
#[derive(Default)]
pub struct DatabaseSurvey {
    /// How many tables each one has published, and whether it is gone.
    pub published: BTreeMap<String, (usize, bool)>,
    /// Every database of the pipeline, chosen or not.
    known: BTreeSet<String>,
    /// The tables that they have, if only some databases are chosen.
    tables: Option<BTreeSet<TableName>>,
    /// Every source has listed the servers since the commands below this offset were sent.
    listed_after: Option<i64>,
    is_starting: bool,
    /// Why a server or a database holds up the wait.
    reasons: BTreeSet<String>,
}

impl DatabaseSurvey {
    pub fn new(
        processes: &[Process],
        published: &Published,
        commands: &Commands,
        chosen: &Databases,
    ) -> DatabaseSurvey {
        let sources = || processes.iter().filter(|process| process.is_source());
        let mut survey = DatabaseSurvey { tables: (!chosen.is_all()).then(BTreeSet::new), ..DatabaseSurvey::default() };
        if published.tenants.is_empty() && sources().all(|process| process.tenants.is_none()) {
            return survey;
        }
        let listed_after = |process: &Process| process.tenants.as_ref().map_or(0, |tenants| tenants.listed_after);
        survey.listed_after = Some(sources().map(listed_after).min().unwrap_or(0));
        for tenants in sources().flat_map(|process| &process.tenants) {
            survey.known.extend(tenants.by_name.keys().cloned());
            survey.reasons.extend(tenants.problems.iter().filter(|_| chosen.is_all()).cloned());
            for (name, status) in tenants.by_name.iter().filter(|(name, _)| chosen.contains(name)) {
                let is_reported = published.tenants.get(name).is_some_and(|it| it.is_reported() && !it.is_gone());
                survey.is_starting |= status.state == State::Starting;
                if status.state == State::Retrying || status.state != State::Dropped && !is_reported {
                    let detail = status.detail.as_ref().and_then(|detail| detail.lines().next());
                    survey
                        .reasons
                        .insert(detail.map_or(format!("{name}: the source has yet to read it"), str::to_owned));
                }
            }
        }
        let removed: BTreeSet<i64> = commands.removed_tenants().collect();
        for (name, tenant) in published.tenants.iter().filter(|(name, _)| chosen.contains(name)) {
            if tenant.tables.values().any(|it| it.tenancy.is_some_and(|tenancy| removed.contains(&tenancy.id))) {
                survey.reasons.insert(format!("{name}: the source has yet to remove it"));
            }
            survey
                .published
                .extend(tenant.is_reported().then(|| (name.clone(), (tenant.tables.len(), tenant.is_gone()))));
            let present = tenant.tables.values().filter(|it| it.presence != Presence::Ended).map(|it| &it.table);
            survey
                .tables
                .iter_mut()
                .zip([present.chain(tenant.unpublished())])
                .for_each(|(all, own)| all.extend(own.cloned()));
        }
        survey
    }

    /// What has to happen before an answer counts, a line for each reason. `offset` is that of the first request.
    pub fn unready(&self, offset: i64) -> Vec<String> {
        let mut lines: Vec<String> =
            self.reasons.iter().take(REASONS_SHOWN).map(|reason| format!("  {reason}")).collect();
        lines.extend(
            (self.reasons.len() > lines.len()).then(|| format!("  and {} more", self.reasons.len() - REASONS_SHOWN)),
        );
        if self.listed_after.is_some_and(|after| after <= offset) {
            lines.push("  the source to list the databases of every server. See that it is running".to_owned());
        }
        lines
    }

    pub fn is_starting(&self) -> bool {
        self.is_starting
    }

    /// Whether one of the chosen databases has the table.
    pub fn has(&self, table: &TableName) -> bool {
        self.tables.as_ref().is_none_or(|tables| tables.contains(table))
    }

    pub fn require_known(&self, chosen: &Databases) -> Result<()> {
        databases::require_many(chosen, self.listed_after.is_some())?;
        databases::select(chosen, &self.known).map(drop)
    }
}
