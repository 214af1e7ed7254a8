//! `tailrace destroy --database`: removes some of a pipeline's `databases`, with their rows in the targets.
//!
//! The removal travels like a change. The source forgets the database and publishes a control event, and each sink
//! deletes the rows when it gets there. So the other databases go on meanwhile, and a replay brings no row back.

use std::collections::BTreeSet;

use crate::{
    config::Pipeline,
    kafka::{Cluster, checkpoints, journal, reader::Until},
    model::{Databases, Error, Pattern, Result, command::Request},
    ops::{binding, databases, table_argument},
};

/// Keeps each request well below Kafka's limit on the size of a record.
const TENANTS_PER_REQUEST: usize = 10_000;

pub async fn remove(
    pipeline: &Pipeline,
    pattern: Option<&Pattern>,
    chosen: &Databases,
    is_confirmed: bool,
) -> Result<String> {
    let cluster = Cluster::new(pipeline)?;
    let stored = checkpoints::read(&cluster, Until::LastStableOffset).await?;
    let names = databases::select_published(chosen, &stored)?;
    if pipeline.sink.is_some() {
        binding::require_own_target(pipeline).await?;
    }
    let mut tables = stored.tables.keys().cloned().collect();
    if let Some(pattern) = pattern {
        tables = table_argument::select(pattern, &tables)?;
    }
    let own = names.iter().flat_map(|name| stored.of_tenant(name).tables.into_values());
    let (tables, ids): (BTreeSet<String>, Vec<i64>) = own
        .filter(|it| tables.contains(&it.table))
        .filter_map(|it| Some((it.table.to_string(), it.tenancy?.id)))
        .unzip();
    if ids.is_empty() {
        return Err(Error::process(format!("the source has published none of those tables of {chosen}")));
    }
    let list = |items: &BTreeSet<String>| items.iter().map(|item| format!("\n    {item}")).collect::<String>();
    let what = format!("\n  Databases:{}\n  Tables:{}", list(&names), list(&tables));
    if !is_confirmed {
        return Ok(format!(
            "This would delete the rows of these databases from the targets of every sink, and forget their \
             positions:{what}\n\nNothing was removed. To remove it for good, add --yes."
        ));
    }
    for tenants in ids.chunks(TENANTS_PER_REQUEST) {
        journal::send_service_command(&cluster, Request::Remove { tenants: tenants.to_vec() }).await?;
    }
    Ok(format!(
        "The source and the sinks remove these now if they are running, or else when they start:{what}\n\n\
         To wait until the rows are deleted, run `tailrace wait`. Their events stay in Kafka until they expire. A database \
         that still exists and is among `databases` is read again, from a new snapshot."
    ))
}
