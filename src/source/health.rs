//! Notices when the schema registry or the commands topic has lost state that the running source relies on.

use std::time::Duration;

use crate::{
    format::registry::Registry,
    kafka::journal::Journal,
    model::{Error, command::Commands},
};

const REGISTRY_CHECK_EVERY: Duration = Duration::from_secs(3);

/// Returns when the source must recover, because the registry has lost a schema or the commands topic has been
/// replaced.
pub async fn until_recovery_is_needed(registry: &Registry, commands: &Journal<Commands>) -> Error {
    let schemas = async {
        loop {
            tokio::time::sleep(REGISTRY_CHECK_EVERY).await;
            if let Err(loss) = registry.check_for_lost_schemas().await {
                return loss;
            }
        }
    };
    tokio::select! {
        loss = schemas => loss,
        failure = commands.clone().wait_until_stale() => failure,
    }
}
