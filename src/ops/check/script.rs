//! `tailrace check --sql`: the fixes for SQL Server, as one script for a DBA.

use std::collections::HashSet;

use futures_util::StreamExt;

use super::{databases, kafka_state::KafkaState, plan::Plan, report::Report, source};
use crate::{
    config::{Pipeline, Source},
    model::{Databases, Result, finding::Severity},
    ops::databases::require_many,
    sqlserver::{instance::Listed, platform::Platform, quote::comment, setup},
};

/// Contacts only SQL Server. If the login cannot even connect, the script is written from the pipeline file alone.
pub async fn script(pipeline: &Pipeline, chosen: &Databases) -> Result<(String, Report)> {
    require_many(chosen, pipeline.has_many_databases())?;
    let (mut report, mut stored) = (Report::default(), KafkaState::default());
    if !pipeline.has_many_databases() {
        let plan = source::check(pipeline, &mut stored, &mut report).await;
        return Ok((of_database(pipeline, pipeline.source()?, &plan, &report), report));
    }
    let found = databases::list(pipeline, chosen, &stored, &mut report).await?;
    let elsewhere = databases::withheld_names(pipeline, &found, &stored).await;
    let problems = report.findings.iter().filter(|(_, finding)| finding.blocks());
    let mut batches: Vec<String> = problems.map(|(subject, it)| comment(&format!("{subject}: {}", it.text))).collect();
    let mut checked = std::pin::pin!(databases::check_each(pipeline, &found, &stored, &elsewhere));
    while let Some((found, plan, mut own)) = checked.next().await {
        let Listed { label, obstacle, is_online, .. } = &found.listed;
        let place = comment(&format!("{label}, on {}", found.instance.address()));
        match obstacle.as_ref().filter(|_| !is_online) {
            Some(obstacle) => {
                batches.push(format!("{place}\n{}", comment(&format!("It {obstacle}, and is left out."))))
            }
            None if own.findings.iter().any(|(_, it)| it.blocks() || it.needs_lookup || !it.statements.is_empty()) => {
                // If a database cannot be entered, its batch ends there, and its statements do not run in another.
                batches.push(format!("{place}\n{}\nGO", of_database(pipeline, &found.config(), &plan, &own)));
            }
            None => {}
        }
        report.has_usage_error |= own.has_usage_error;
        report.findings.append(&mut own.findings);
    }
    Ok((if batches.is_empty() { comment("Nothing is missing.") } else { batches.join("\n\n") }, report))
}

fn of_database(pipeline: &Pipeline, config: &Source, plan: &Plan, report: &Report) -> String {
    let server_info = plan.database.as_ref().map(|database| &database.server_info);
    let user = server_info.map_or(config.user.as_str(), |server_info| &server_info.user);
    let platform = server_info.map_or(Platform::of_host(&config.host), |server_info| server_info.platform);

    let use_database = setup::use_database(plan.database.as_ref().map_or(&config.database, |database| &database.name));
    let mut lines = vec![
        comment(&format!(
            "What {user} needs for the Tailrace pipeline {}. Read it, then run it as an administrator.",
            pipeline.name
        )),
        use_database.clone(),
    ];
    let mut written = HashSet::from([&use_database]);
    let findings = report.findings.iter().filter(|(_, finding)| finding.severity != Severity::Ok);
    let findings: Vec<_> = findings.filter(|(_, finding)| finding.blocks() || !finding.statements.is_empty()).collect();
    for (subject, finding) in &findings {
        lines.extend([String::new(), comment(&format!("{subject}: {}", finding.text))]);
        lines.extend(finding.statements.iter().filter(|statement| written.insert(statement)).cloned());
    }
    if server_info.is_none() {
        lines.extend([
            comment(&format!("If there is no such login yet: {}", setup::create_login(user))),
            setup::create_user(user),
            setup::grant("VIEW DEFINITION", user),
        ]);
    }
    if server_info.is_none() || report.findings.iter().any(|(_, finding)| finding.needs_lookup) {
        lines.extend([
            String::new(),
            comment(
                "The login cannot see all of its tables yet, so this script looks up those that the pipeline file \
                 names.",
            ),
            setup::for_unseen_tables(
                pipeline.tables.modes(),
                pipeline.tables.exclusions(),
                &config.database,
                platform,
                user,
            ),
        ]);
    } else if findings.is_empty() {
        lines.push(comment("Nothing is missing."));
    }
    lines.join("\n")
}
