//! `tailrace destroy`: lists, and with `--yes` removes, what a pipeline or some of its tables keep in Kafka, in the
//! registry and in the target's `TAILRACE` schema. Target tables and the source database are never touched.
//!
//! With `--database` it is `tenant` that does the work, and that does delete rows from the targets.

mod inventory;
mod removal;
mod running;
mod tenant;
mod text;

use self::inventory::Inventory;
use crate::{
    config::Pipeline,
    model::{Databases, Pattern, Result},
};

/// Returns the text to print. Without `is_confirmed`, nothing is removed.
pub async fn destroy(
    pipeline: &Pipeline,
    pattern: Option<&Pattern>,
    databases: &Databases,
    is_confirmed: bool,
) -> Result<String> {
    if !databases.is_all() {
        return tenant::remove(pipeline, pattern, databases, is_confirmed).await;
    }
    let inventory = Inventory::find(pipeline, pattern).await?;
    if is_confirmed {
        removal::remove(pipeline, &inventory).await?;
    }
    Ok(text::describe(&inventory, pattern, is_confirmed))
}
