//! Checks a table's topic when the table resumes.

use crate::{
    kafka::publisher::{Batch, Events},
    model::{Result, checkpoint::Checkpoint, continuity::SourceContinuity, control::Reason, hash::random_id},
    source::{control_batch::publish_repartition, table::TaskState, topic},
};

/// Compares the topic with the checkpoint. A topic that has lost events stops the table until an operator requests a
/// reload, which begins a new stream.
pub async fn check(task: &mut TaskState, mut checkpoint: Checkpoint) -> Result<Checkpoint> {
    let (context, options) = (task.context.clone(), &task.options);
    match checkpoint.continuity.lost.clone() {
        None if !checkpoint.has_own_events() => {}
        None => {
            topic::check_compaction(&context.cluster, options, &checkpoint.topic, &checkpoint.shape).await?;
            if topic::follow_partitioning(context.schemas(), &mut checkpoint).await? {
                publish_repartition(&context, &mut checkpoint).await?;
            }
        }
        Some(_) if task.snapshot_requested(&checkpoint)? => {
            (checkpoint.topic, checkpoint.ends) =
                topic::create(&context.cluster, &context.label, &task.name, options).await?;
            topic::check_compaction(&context.cluster, options, &checkpoint.topic, &checkpoint.shape).await?;
            (checkpoint.stream, checkpoint.continuity) = (random_id(), SourceContinuity::default());
            task.restart = Some(Reason::Requested);
        }
        Some(loss) => {
            // Store the loss in the checkpoint, because its evidence may disappear.
            context.publisher.publish(Batch::new(Events::default(), Vec::new(), Box::new(checkpoint))).await?;
            context.publisher.flush().await?;
            return Err(topic::stop_for(&loss, &task.name));
        }
    }
    task.topic_checked = true;
    Ok(checkpoint)
}
