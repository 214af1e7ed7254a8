//! Gets a second capture instance created when the first lacks a column, and the first dropped after the switch.

use tracing::{info, warn};

use super::history::DdlHistory;
use crate::{
    model::{Error, Kind, Result},
    source::{capture_instances, capture_job, interrupt::Interrupt, table::Table},
    sqlserver::{capture, expressions, keyset::Keyset, teardown},
};

#[derive(Default)]
pub struct InstanceManager {
    /// The epoch in which `manage` last ran. It runs once in each, since a new column or a switch starts a new epoch.
    managed_in_epoch: i32,
}

impl InstanceManager {
    /// Logs when the old instance can be dropped. With `manage_capture_instances`, drops it or creates the new one.
    pub async fn manage(&mut self, table: &mut Table<'_>, history: &DdlHistory) -> Result<(), Interrupt> {
        if std::mem::replace(&mut self.managed_in_epoch, table.checkpoint.epoch) == table.checkpoint.epoch {
            return Ok(());
        }
        let exists = |name: &String| table.live.instances.iter().any(|instance| instance.id.name == *name);
        let retire = table
            .checkpoint
            .cdc()
            .retired_instance
            .as_ref()
            .filter(|name| exists(name))
            .map(|name| teardown::disable_cdc(&table.live.entry.name, name));
        if let Some(statement) = &retire {
            table.context.publisher.flush().await?;
            info!(
                "{}: the old capture instance is no longer needed. To drop it, have a DBA run: {statement}",
                table.task.name
            );
        }
        // If a statement's text is unknown, only a person can tell whether a missing column was left out on purpose.
        let second = table.pending_dba_statements(table.checkpoint).filter(|_| !history.may_add_any_column());
        let Some(statement) = retire.or(second).filter(|_| table.context.config.manage_capture_instances) else {
            return Ok(());
        };
        match table.context.server.look_up(statement.as_str().into()).await {
            Ok(_) => {
                info!("{}: ran {statement}", table.task.name);
                if table.task.goal.is_some() {
                    capture_job::wait_until_current(&table.context).await.map_err(Error::retry)?;
                    table.task.goal =
                        capture::head(&table.context.server, None).await?.0.map(|head| head.lsn).or(table.task.goal);
                }
                Err(Interrupt::Stale)
            }
            Err(refusal) if refusal.kind == Kind::Table => {
                let rights = "db_owner, and also ALTER SETTINGS if a new column is of a large type";
                warn!("{}: cannot manage its capture instances, which requires {rights}: {refusal}", table.task.name);
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// Keeps `--once` from reporting success while the copy lacks a column that has values in the table.
pub async fn refuse_missing_values(table: &Table<'_>) -> Result<(), Interrupt> {
    let awaited = capture_instances::newer(&table.live, table.checkpoint).map(|newer| {
        format!(
            "the copy lacks {}, and the capture job has yet to reach the capture instance {}. Run again in five \
                 minutes. With VIEW DATABASE STATE, this login would not have to wait",
            capture_instances::missing_names(&table.checkpoint.shape),
            newer.id.name
        )
    });
    let missing = table.checkpoint.shape.columns.iter().filter(|column| !column.captured);
    let has_value = expressions::any_has_value(missing.filter_map(|column| table.live.column(column.id)));

    let Some((degradation, has_value)) = awaited.or(table.degradation()).zip(has_value) else { return Ok(()) };
    let rows = Keyset::whole(&table.live, table.task.options.filter.as_deref());
    match table.context.server.first_row(rows.narrowed(&has_value).any_row()).await? {
        Some(_) => Err(Interrupt::Degraded(Error::drift(degradation))),
        None => Ok(()),
    }
}
