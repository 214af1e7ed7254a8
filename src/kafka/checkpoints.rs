//! The checkpoints topic: one JSON record per table, and one that names the source that writes them.

use std::{collections::BTreeMap, sync::Arc};

use rdkafka::{Message, Offset};

use super::{
    Cluster,
    reader::{Reader, Until},
};
use crate::{
    model::{Result, TableName, checkpoint::Checkpoint, read_stored},
    service::blocking,
};

/// No table's key is this, since those hold a dot.
pub(super) const OWNER_KEY: &str = "owner";

#[derive(Default)]
pub struct Checkpoints {
    pub owner: Option<String>,
    pub tables: BTreeMap<TableName, Checkpoint>,
}

pub async fn read(cluster: &Arc<Cluster>, until: Until) -> Result<Checkpoints> {
    let topic = cluster.topics.checkpoints().name;
    let Some(reader) = Reader::open(cluster, &topic, Offset::Beginning, until).await? else {
        return Ok(Checkpoints::default());
    };
    blocking(move || {
        let mut latest = BTreeMap::new();
        reader.catch_up(|message| {
            latest.insert(message.key().unwrap_or_default().to_vec(), message.payload().map(<[u8]>::to_vec));
            Ok(())
        })?;
        let owner =
            latest.remove(OWNER_KEY.as_bytes()).flatten().map(|token| String::from_utf8_lossy(&token).into_owned());
        let mut tables = BTreeMap::new();
        for (key, json) in latest {
            let Some(json) = json else { continue };
            let checkpoint: Checkpoint =
                read_stored(&format!("the checkpoint `{}` in {topic}", String::from_utf8_lossy(&key)), &json)?;
            tables.insert(checkpoint.table.clone(), checkpoint);
        }
        Ok(Checkpoints { owner, tables })
    })
    .await
}
