//! Checks the target: the login, its binding and privileges, and the names that tables and columns would get.

use std::collections::BTreeMap;

use super::{groups, kafka_state::KafkaState, plan::Plan, report::Report, stops, target_table};
use crate::{
    config::{Pipeline, Sink},
    model::{Engine, Result, Shape, TableName, finding::Finding},
    ops::binding,
    sink::{
        self,
        assignment::{Assignments, Placement},
        groups::Groups,
    },
    targets::{self, SessionPool, TargetSpec, constraints::LoadedTargets, names, state::TargetColumn},
};

fn subject(sink: &Sink) -> &'static str {
    targets::spec(sink).check_label
}

pub async fn check(pipeline: &Pipeline, sink: &Sink, plan: &Plan, stored: &KafkaState, report: &mut Report) {
    if let Some(pool) = report.attempt(subject(sink), SessionPool::new(&pipeline.name, sink)) {
        let outcome = check_connected(pipeline, sink, &pool, plan, stored, report).await;
        report.attempt(subject(sink), outcome);
        pool.close().await;
    }
}

async fn check_connected(
    pipeline: &Pipeline,
    sink: &Sink,
    pool: &SessionPool,
    plan: &Plan,
    stored: &KafkaState,
    report: &mut Report,
) -> Result<()> {
    let mut lease = pool.lease().await?;
    let mut targets = Vec::from_iter(names::permanent_tables());
    let rights = lease.rights(&targets).await?;
    report.add(subject(sink), [Finding::ok(format!("logged in with {}", rights.holder))]);

    let states = if rights.reads_states { lease.states_if_any().await? } else { BTreeMap::new() };
    // Without the bindings and the control log from Kafka, every target would seem to belong to another pipeline.
    if stored.is_complete {
        let found = sink::binding::find(sink).await?;
        let verdict = binding::judge_target(pipeline, found, &stored.commands, &states, &stored.log)?;
        if report.attempt(subject(sink), verdict.require()).is_some() {
            stops::at_sink(pipeline, sink, &mut lease, &states, stored, report).await?;
        }
    }
    let mut loaded = LoadedTargets::of(&states);
    let (mut assignments, spec) = (Assignments::new(pipeline, sink, states), targets::spec(sink));
    let mut placed = Vec::new();
    for (table, options) in &plan.tables {
        let Some(placement) = report.attempt(table, assignments.place_from(&plan.database_name, table, options)) else {
            continue;
        };
        if let Placement::New(target) = &placement {
            report.add(table, shared_name(spec.engine, table, target));
            report.add(table, plan.shapes.get(table).and_then(|shape| renamed_columns(spec, shape)));
        }
        targets.push(placement.target().clone());
        if let Some(state) = target_table::state(pipeline, sink, plan, table, placement) {
            let mode = plan.modes.get(table).copied().unwrap_or(state.mode);
            loaded.add_own(&state.target, table, options, mode, state.write);
            report.add(table, target_table::rename_findings(&state, options));
            placed.push((table, state));
        }
    }
    // Only a target with constraints, triggers or a limit on the row's width can refuse a table or its rows.
    if spec.capabilities.enforces_constraints {
        for (table, state) in placed {
            report.add(table, target_table::findings(&mut lease, state, &plan.tables[table], &loaded).await?);
        }
    }
    let groups = Groups::new(&plan.tables, &loaded, lease.foreign_keys().await?);
    groups::list(&groups, report);
    if groups.all().any(|group| group.members.len() > 1) {
        report.add(subject(sink), lease.reader_isolation().await?);
    }
    report.add(subject(sink), lease.running_cost(sink, plan.tables.len()).await?);
    let missing = lease.rights(&targets).await?.missing;
    let lacking = Finding::problem(format!("{} lacks privileges", rights.holder));
    report.add(subject(sink), (!missing.is_empty()).then(|| lacking.with_statements(missing)));
    Ok(())
}

fn shared_name(engine: Engine, table: &TableName, target: &TableName) -> Option<Finding> {
    target.name.ends_with(&table.suffix().to_uppercase()).then(|| {
        Finding::note(format!(
            "another table has the same name in {engine}, so the later of the two gets a suffix, as in {target}. \
             To choose a name, set `target`"
        ))
    })
}

fn renamed_columns(spec: &TargetSpec, shape: &Shape) -> Option<Finding> {
    let columns = shape.columns.iter().zip(TargetColumn::for_new_table(spec, &shape.columns));
    let renamed = columns.filter(|(source, target)| !names::same(&source.name, &target.name));
    let renamed: Vec<String> =
        renamed.map(|(source, target)| format!("`{}` becomes {}", source.name, target.name)).collect();
    let text = format!("{}, because the plain name is taken or reserved in {}", renamed.join(" and "), spec.engine);
    (!renamed.is_empty()).then(|| Finding::note(text))
}
