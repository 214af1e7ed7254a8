//! Whether a table can resume from its checkpoint, or has lost changes and needs a reload.

use crate::{
    config::{OnGap, TableOptions},
    model::{Result, checkpoint::Checkpoint, cursor::Cursor, finding::Finding},
    source::{binding::SourceDatabase, preflight::Inspection},
    sqlserver::{
        Server,
        storage::partitions::{self, SWITCHED},
        tracking,
    },
};

/// Reports a gap if retention has passed the table's position, a restore has undone it, or a partition switch has
/// moved rows without change records.
pub async fn check(
    found: &SourceDatabase,
    inspection: &Inspection,
    checkpoint: &Checkpoint,
    options: &TableOptions,
) -> Result<Option<Finding>> {
    let live = &inspection.live;
    let lost = match &checkpoint.cursor {
        Cursor::Cdc(cursor) => live
            .instances
            .iter()
            .any(|instance| instance.id == cursor.instance && instance.min_lsn > Some(cursor.position.from)),
        Cursor::Tracking(cursor) => tracking::versions(&found.server, live.entry.object_id)
            .await?
            .is_some_and(|versions| versions.min_valid > cursor.version),
        _ => false,
    };
    let cause = match lost {
        true => format!("retention has removed changes after its position, {}", checkpoint.cursor),
        false if found.has_undone(checkpoint).await? => "the database has been restored".to_owned(),
        false if checkpoint.mode.is_cdc() && is_switched(&found.server, checkpoint).await? => SWITCHED.to_owned(),
        false => return Ok(None),
    };
    Ok(Some(match options.on_gap {
        OnGap::Reload => Finding::note(format!("{cause}, so the source will reload it")),
        OnGap::Stop => Finding::problem(format!("{cause}. To reload it, {}", checkpoint.name().reload_remedy())),
    }))
}

/// Whether a partition has been switched out, and the catalog now shows it in another table. `false` proves nothing.
/// The source finds more switches by comparing row counts with the captured changes, but that means waiting for the
/// capture job.
async fn is_switched(server: &Server, checkpoint: &Checkpoint) -> Result<bool> {
    let now = partitions::read(server, checkpoint.shape.object_id, false).await?;
    match checkpoint.partitions.as_ref().zip(now.as_ref()).filter(|(then, now)| then.has_replaced_rows(now)) {
        Some((then, now)) => partitions::has_moved_to_another_table(server, then, now).await,
        None => Ok(false),
    }
}
