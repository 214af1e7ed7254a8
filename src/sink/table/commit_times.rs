//! Adds `_TR_COMMITTED_AT` to a merged table that lacks it: one that was adopted, or created by an earlier release.
//!
//! The ALTER runs before the state that records it is committed. If the sink dies between the two, the next one finds
//! the column there. Existing rows keep NULL in it until their next event.

use tracing::{info, warn};

use crate::{
    config::Write,
    model::{Kind, Result},
    service::crash_point,
    targets::{
        SessionPool,
        names::{self, COMMITTED_AT},
        state::{COMMIT_TIME, TableState},
    },
};

/// If the server refuses the column, the table is loaded without it. The caller must hold no lease.
pub async fn add_column(pool: &SessionPool, state: &mut TableState) -> Result<()> {
    if state.write != Write::Merge || state.has_commit_times {
        return Ok(());
    }
    let mut lease = pool.lease().await?;
    // The checks in `target` report a table that has gone missing.
    let Some(actual) = lease.describe_expected(&state.target).await? else { return Ok(()) };
    let wanted = state.spec().type_for(COMMIT_TIME);
    let statement = pool.sql.add_column(&state.target, COMMITTED_AT, wanted);
    let obstacle = match actual.iter().find(|(name, _)| names::same(name, COMMITTED_AT)) {
        Some((name, found)) if name == COMMITTED_AT && found.holds(wanted) => None,
        Some((name, found)) => Some(format!("it has a column {name} {}, which must be renamed first", found.declared)),
        None => match lease.execute(&statement).await {
            Ok(_) => {
                info!("{}: ran {statement}", state.table);
                crash_point("sink.after_alter");
                None
            }
            Err(refusal) if refusal.kind == Kind::Table => Some(refusal.to_string()),
            Err(failure) => return Err(failure),
        },
    };
    match obstacle {
        None => state.has_commit_times = true,
        Some(cause) => warn!(
            "{}: loading without {COMMITTED_AT}, which cannot be added to its target: {}. To get commit times, have \
             the table's owner run this, and restart the sink:\n    {statement}",
            state.table,
            cause.trim_end_matches('.')
        ),
    }
    Ok(())
}
