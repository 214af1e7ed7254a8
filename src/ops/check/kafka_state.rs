//! What the pipeline has stored in Kafka, read once for all the checks.

use std::sync::Arc;

use crate::{
    config::Pipeline,
    kafka::{
        Cluster,
        checkpoints::{self, Checkpoints},
        continuity,
        journal::ControlLog,
        reader::Until,
    },
    model::{Result, TableName, command::Commands, control::ControlEvent},
    ops::{status, stored},
};

/// Whatever could not be read is left empty.
#[derive(Default)]
pub struct KafkaState {
    /// `None` if Kafka could not be read at all.
    pub cluster: Option<Arc<Cluster>>,
    pub checkpoints: Checkpoints,
    pub commands: Commands,
    pub log: ControlLog,
    pub services: Vec<status::Service>,
    /// The checkpoints, the commands and the control log could all be read.
    pub is_complete: bool,
}

impl KafkaState {
    /// Reads the checkpoints and the commands. The caller fills in the rest.
    pub async fn read(pipeline: &Pipeline) -> Result<KafkaState> {
        let cluster = Cluster::new(pipeline)?;
        let (checkpoints, commands) =
            tokio::try_join!(checkpoints::read(&cluster, Until::LastStableOffset), stored::commands(&cluster))?;
        Ok(KafkaState { cluster: Some(cluster), checkpoints, commands, ..KafkaState::default() })
    }

    pub fn events(&self, table: &TableName) -> &[Arc<ControlEvent>] {
        self.log.get(table).map_or(&[], Vec::as_slice)
    }

    /// Whether a reload of the table is due that the source has not begun yet.
    pub fn awaits_reload(&self, table: &TableName) -> bool {
        let checkpoint = self.checkpoints.tables.get(table);
        checkpoint.is_some_and(|it| it.owes_reload() || self.commands.wants_snapshot(it.name(), it.next_command))
    }

    /// Marks, in memory only, the checkpoints whose topics have lost records. The source's next start would find the
    /// same.
    pub async fn find_losses(&mut self, cluster: &Arc<Cluster>) -> Result<()> {
        let mut examined = self.checkpoints.tables.clone();
        continuity::find_losses(cluster, examined.values_mut().collect()).await?;
        examined.retain(|_, checkpoint| checkpoint.continuity.lost.is_some());
        if !examined.is_empty() {
            // A running source may have published since the checkpoints were read, which looks like a mismatch too. So a
            // loss counts only if the table's checkpoint has not moved.
            let now = checkpoints::read(cluster, Until::LastStableOffset).await?.tables;
            examined.retain(|table, then| {
                now.get(table).is_some_and(|now| (now.stream, now.next_seq) == (then.stream, then.next_seq))
            });
            self.checkpoints.tables.append(&mut examined);
        }
        Ok(())
    }
}
