//! `tailrace snapshot`, `pause` and `resume`: requests to the source, which go through the commands topic.

use std::{collections::BTreeSet, sync::Arc};

use super::{databases, table_argument};
use crate::{
    config::Pipeline,
    kafka::{Cluster, checkpoints, journal, reader::Until},
    model::{
        Databases, Error, Pattern, Result, StreamName, TableName,
        command::{Command, Request},
    },
};

const WHEN: &str = "now if it is running, or else when it starts";

pub async fn snapshot(pipeline: &Pipeline, tables: (&Pattern, Databases), is_for_sink: bool) -> Result<String> {
    let what = send(&Cluster::new(pipeline)?, tables, Request::Snapshot, is_for_sink).await?;
    Ok(match pipeline.source.as_ref().and_then(|source| source.snapshot_window) {
        Some(window) => format!("The source will reload {what} within its snapshot_window, {window}."),
        None => format!("The source will reload {what} {WHEN}."),
    })
}

pub async fn pause(pipeline: &Pipeline, tables: (&Pattern, Databases)) -> Result<String> {
    let what = send(&Cluster::new(pipeline)?, tables, Request::Pause, false).await?;
    Ok(format!(
        "The source stops reading {what}, and stays paused across restarts. Changes wait in SQL Server until its \
         cleanup removes them. To see how long that leaves, run `tailrace status`"
    ))
}

pub async fn resume(pipeline: &Pipeline, tables: (&Pattern, Databases)) -> Result<String> {
    let what = send(&Cluster::new(pipeline)?, tables, Request::Resume, false).await?;
    Ok(format!("The source reads {what} again {WHEN}."))
}

/// Sends the request for each table that matches. Returns those tables and their databases, in words.
async fn send(
    cluster: &Arc<Cluster>,
    (pattern, chosen): (&Pattern, Databases),
    request: Request,
    is_for_sink: bool,
) -> Result<String> {
    let stored = checkpoints::read(cluster, Until::LastStableOffset).await?;
    let mut tables = table_argument::select(pattern, &stored.tables.keys().cloned().collect())?;
    let mut names = databases::select_published(&chosen, &stored)?;
    let has = |name: &String, table: &TableName| {
        stored.tenant_records.contains_key(&StreamName { table, database: Some(name) }.key())
    };
    names.retain(|name| tables.iter().any(|table| has(name, table)));
    let place = match () {
        () if !stored.are_shared() => String::new(),
        () if chosen.is_all() => " in every database".to_owned(),
        () if names.is_empty() => {
            return Err(Error::process(format!("the source has published no {} of {chosen}", in_words(&tables))));
        }
        () => {
            tables.retain(|table| names.iter().any(|name| has(name, table)));
            format!(" in {}", databases::some_of(&names))
        }
    };
    let command =
        |table: &TableName| Command { is_for_sink, ..Command::new(table.clone(), chosen.clone(), request.clone()) };
    journal::send_commands(cluster, &Vec::from_iter(tables.iter().map(command))).await?;
    Ok(in_words(&tables) + &place)
}

fn in_words(tables: &BTreeSet<TableName>) -> String {
    databases::some_of(tables.iter().map(TableName::to_string))
}
