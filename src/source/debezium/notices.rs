//! Writes Debezium's heartbeats, and the BEGIN and END of each transaction. Of several processes, only the first does.
//!
//! The last record of the transactions topic says where to go on, so this needs no checkpoint.

use std::{sync::Arc, time::Instant};

use super::{survey, topic};
use crate::{
    config::Debezium,
    format::debezium::{heartbeat_topic, notices::{self, TransactionWriter}, stored::Decoder, transaction_topic},
    kafka::{publisher::{Destination, Records}, tails},
    model::{Error, Kind, Lsn, Result},
    service::{Backoff, blocking, now_ms},
    source::context::Context,
    sqlserver::capture,
};

pub struct Notices {
    context: Arc<Context>,
    /// The lowest position among the tables' stored checkpoints.
    lowest_position: Option<Lsn>,
    transactions: Option<Transactions>,
    last_heartbeat: Option<Instant>,
}

struct Transactions {
    writer: TransactionWriter,
    destination: Arc<Destination>,
    /// The first commit that has no END yet.
    next: Lsn,
    /// A commit that a connector has written the BEGIN of.
    begun: Option<Lsn>,
    last_committed_ms: i64,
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
            self.write_transactions(config).await?;
            self.write_heartbeat(config).await
        };
        written.await.map_err(|it| if it.kind == Kind::Table { Error { kind: Kind::Process, ..it } } else { it })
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

    async fn write_transactions(&mut self, config: &Debezium) -> Result<()> {
        let context = &*self.context;
        let head = context.cdc_poller.progress().head.filter(|_| config.provide_transaction_metadata);
        let Some(head) = head.map(|head| head.lsn) else { return Ok(()) };
        let state = match &mut self.transactions {
            Some(state) => state,
            none => none.insert(Transactions::resume(context, config, self.lowest_position.unwrap_or(head.next())).await?),
        };
        // After a restore, LSNs start again from an earlier one. The poller's head may merely be old, so ask again.
        if state.next > head.next() && let (Some(now), _) = capture::head(&context.server, None).await? {
            state.next = state.next.min(now.lsn.next());
        }
        while state.next <= head {
            let span = context.transactions.span(&context.server, &context.pipeline.tables, state.next).await?;
            let (mut records, mut last) = (Records::unframed(state.destination.clone()), None);
            for (commit, ticks) in span.commits.iter().copied().filter(|(commit, _)| (state.next..=head).contains(commit)) {
                last = Some(commit);
                let counts = span.counts(commit);
                if counts.is_empty() {
                    continue;
                }
                let time = context.clock.utc_ms(&context.server, ticks, state.last_committed_ms).await?;
                state.last_committed_ms = time;
                let begin = (state.begun != Some(commit)).then(|| state.writer.begin(commit, time));
                let end = state.writer.end(commit, time, &context.label, &counts);
                begin.iter().chain([&end]).for_each(|(key, value)| records.add_whole(key, value));
            }
            if records.size() > 0 {
                context.publisher.send(records).await?;
            }
            state.next = last.unwrap_or(head).next();
        }
        Ok(())
    }
}

impl Transactions {
    /// `fallback` is the position to take if neither the topic nor the takeover gives one.
    async fn resume(context: &Context, config: &Debezium, fallback: Lsn) -> Result<Transactions> {
        let takeover = survey::takeover(context, config).await?;
        let destination = topic::shared(context, config, transaction_topic(config), false).await?;
        let tails = tails::read(&context.cluster, &[(&destination.topic, &destination.ends)]).await?.remove(0);
        let mut decoder = Decoder::new(&context.registry);
        let last = blocking(move || {
            let mut last = None;
            for value in tails.iter().filter_map(|tail| tail.back()?.value.as_ref()) {
                let Some(mut stored) = decoder.decode(value)? else { continue };
                let commit = stored.text(("id", None)).and_then(|id| id.parse::<Lsn>().ok());
                last = last.max(commit.map(|commit| (commit, stored.text(("status", None)).as_deref() == Some("END"))));
            }
            Ok::<_, Error>(last)
        });
        // A pipeline that began with a snapshot owes nothing for the time between an earlier connector and itself.
        let first = takeover.transactions_from.filter(|_| takeover.reached.is_none());
        let last = last.await?.filter(|(commit, _)| Some(*commit) >= first);
        let from_takeover = takeover.transactions_from.filter(|_| destination.ends.iter().all(|end| *end == 0));
        let next = last.map(|(commit, has_ended)| if has_ended { commit.next() } else { commit });
        let writer = TransactionWriter::new(config, &context.registry).await?;
        let (next, begun) = (next.or(from_takeover).unwrap_or(fallback), last.map(|(commit, _)| commit));
        Ok(Transactions { writer, destination, next, begun, last_committed_ms: 0 })
    }
}
