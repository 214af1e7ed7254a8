//! `tailrace snapshot`: asks the source, through the commands topic, to reload one table.

use std::sync::Arc;

use super::{databases, table_argument};
use crate::{
    kafka::{Cluster, checkpoints, journal, reader::Until},
    model::{
        Databases, Error, Pattern, Result, StreamName,
        command::{Command, Request},
    },
};

pub async fn request(
    cluster: &Arc<Cluster>,
    pattern: &Pattern,
    chosen: Databases,
    is_for_sink: bool,
) -> Result<String> {
    let stored = checkpoints::read(cluster, Until::LastStableOffset).await?;
    let table = table_argument::resolve(pattern, stored.tables.keys())?;
    let mut names = databases::select_published(&chosen, &stored)?;
    let has_table =
        |name: &String| stored.tenant_records.contains_key(&StreamName { table, database: Some(name) }.key());
    names.retain(has_table);
    let place = match () {
        () if !stored.are_shared() => String::new(),
        () if chosen.is_all() => " in every database".to_owned(),
        () if names.is_empty() => {
            return Err(Error::process(format!("the source has published no {table} of {chosen}")));
        }
        () => format!(" in {}", databases::some_of(&names)),
    };
    journal::send_narrowed(cluster, &Command { is_for_sink, ..Command::new(table.clone(), chosen, Request::Snapshot) })
        .await?;
    Ok(format!("The source will reload {table}{place} now if it is running, or else when it starts."))
}
