//! Reads the figures that `status` shows of the database: row counts, retention and the use of the transaction log.
//! The number of queries does not depend on the number of tables.

use std::{sync::Arc, time::Duration};

use tokio::sync::Notify;
use tracing::debug;

use crate::{
    model::Result,
    source::{context::Context, pace::Pause},
    sqlserver::storage,
};

const REFRESH_EVERY: Duration = Duration::from_secs(60);
/// Keeps these queries from delaying the first events.
const FIRST_REFRESH: Duration = Duration::from_secs(1);

/// Refreshes the figures on a schedule, and whenever `refresh_now` is notified.
pub async fn keep_refreshing(context: Arc<Context>, refresh_now: Arc<Notify>) {
    let mut pause = FIRST_REFRESH;
    loop {
        let _ = tokio::time::timeout(pause, refresh_now.notified()).await;
        refresh(&context).await;
        pause = context.pace.of(Pause::SURVEY, REFRESH_EVERY);
    }
}

/// Reads the figures once. Replication does not depend on them, so a failure only leaves them as they were.
pub async fn refresh(context: &Context) {
    if let Err(error) = read(context).await {
        debug!("source: cannot read the statistics that `status` shows: {error}");
    }
}

async fn read(context: &Context) -> Result<()> {
    let (server, status_store) = (&context.server, &context.run.status_store);
    let log = storage::log_use(server).await?;
    status_store.status().database.log = log;
    let (cdc, tracking) = (storage::cdc_retention_s(server).await?, storage::tracking_retention_s(server).await?);
    status_store.status().database.cdc_retention_s = cdc;
    status_store.status().database.tracking_retention_s = tracking;
    // Row counts come last, since any open transaction with DDL blocks this query.
    let rows = storage::row_counts(server).await?;
    for (name, table) in &mut status_store.status().tables {
        table.rows = rows.get(name).copied();
    }
    Ok(())
}
