//! Writes Debezium's heartbeats, and the BEGIN and END of each transaction. Of several processes, only the first does.

use std::{sync::Arc, time::Instant};

use super::{topic, transactions::Transactions};
use crate::{
    config::Debezium,
    format::debezium::{heartbeat_topic, notices},
    kafka::publisher::Records,
    model::{Error, Lsn, Result},
    service::{Backoff, now_ms},
    source::context::Context,
};

pub struct Notices {
    context: Arc<Context>,
    /// The lowest position among the tables' stored checkpoints.
    lowest_position: Option<Lsn>,
    transactions: Option<Transactions>,
    last_heartbeat: Option<Instant>,
}

impl Notices {
    /// `None` if this process has no notices to write.
    pub fn new(context: &Arc<Context>, lowest_position: Option<Lsn>) -> Option<Notices> {
        let config = context.pipeline.debezium.as_ref().filter(|_| context.assignor.shard.index == 0)?;
        let notices = Notices { context: context.clone(), lowest_position, transactions: None, last_heartbeat: None };
        (config.provide_transaction_metadata || config.heartbeat_interval.is_some()).then_some(notices)
    }

    /// Writes notices as they fall due, until that fails for good. It may be cancelled at any time.
    pub async fn follow(&mut self) -> Error {
        let mut backoff = Backoff::new(&self.context.run);
        loop {
            tokio::time::sleep(self.context.config.poll_interval).await;
            match self.catch_up().await {
                Ok(()) => backoff.succeeded(),
                Err(failure) => match backoff.after(failure).await {
                    Ok(()) => {}
                    Err(failure) => return failure,
                },
            }
        }
    }

    /// Writes the transactions up to the head that the tables know, and a heartbeat if one is due.
    pub async fn catch_up(&mut self) -> Result<()> {
        let context = self.context.clone();
        let config = context.pipeline.debezium.as_ref().expect("notices need [debezium]");
        let written = async {
            if let Some(head) = context.cdc_poller.progress().head.filter(|_| config.provide_transaction_metadata) {
                let start = self.lowest_position.unwrap_or(head.lsn.next());
                let transactions = match &mut self.transactions {
                    Some(transactions) => transactions,
                    none => none.insert(Transactions::resume(&context, config, start).await?),
                };
                transactions.write_through(&context, head).await?;
            }
            self.write_heartbeat(config).await
        };
        written.await.map_err(Error::for_whole_process)
    }

    async fn write_heartbeat(&mut self, config: &Debezium) -> Result<()> {
        let (context, since_last) = (&self.context, self.last_heartbeat.map(|last| last.elapsed()));
        let is_due = config.heartbeat_interval.is_some_and(|interval| since_last.is_none_or(|it| it >= interval));
        // A heartbeat says that the database is being read.
        if !is_due || context.run.status_store.status().service_error.is_some() {
            return Ok(());
        }
        let mut records = Records::unframed(topic::shared(context, config, heartbeat_topic(config), false).await?);
        let (key, value) = notices::heartbeat(config, &context.registry, now_ms()).await?;
        records.add_whole(&key, &value);
        context.publisher.send(records).await?;
        self.last_heartbeat = Some(Instant::now());
        Ok(())
    }
}
