//! Compares several tables at a time.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{sync::Semaphore, task::JoinSet};

use super::{
    context::Context,
    report::TableReport,
    selection::{self, Selection},
    table,
};
use crate::model::{TableName, checkpoint::Checkpoint};

/// Compares one database's tables. `own` are its checkpoints, if the tables are shared.
pub async fn compare(
    context: &Arc<Context>,
    tables: Selection,
    mut own: BTreeMap<TableName, Checkpoint>,
    permits: &Arc<Semaphore>,
) -> Vec<TableReport> {
    let mut tasks = JoinSet::new();
    for (name, loaded) in tables {
        let (context, own, permit) = (context.clone(), own.remove(&name), permits.clone().acquire_owned().await);
        tasks.spawn(async move {
            let (mut report, _permit) = (TableReport::new(Some(&name), context.database.clone()), permit);
            let outcome = async {
                let (options, state) = loaded?;
                report.target = Some(state.target.to_string());
                if state.shape.is_shared() && own.is_none() {
                    return Err(selection::not_loaded());
                }
                table::verify(context, options, (state, own), &mut report).await
            };
            if let Err(error) = outcome.await {
                report.fail(error);
            }
            report
        });
    }
    tasks.join_all().await
}
