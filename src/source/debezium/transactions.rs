//! Writes the BEGIN and END of each transaction, in commit order.
//!
//! The topic's last record says where to go on, so this needs no checkpoint. A restored database uses its LSNs again,
//! so before going on, that record's commit is looked up. If it is no longer what it was, the commits' times decide.

use std::sync::Arc;

use super::{survey, topic};
use crate::{
    config::Debezium,
    format::debezium::{notices::TransactionWriter, stored::Decoder, transaction_topic},
    kafka::{
        publisher::{Destination, Records},
        tails,
    },
    model::{Error, Lsn, Result, cursor::Anchor},
    service::blocking,
    source::context::Context,
    sqlserver::changes::transactions::look_up_commit,
};

pub struct Transactions {
    writer: TransactionWriter,
    destination: Arc<Destination>,
    /// The first commit that has no END yet.
    next: Lsn,
    /// A commit that a connector has written the BEGIN of.
    begun: Option<Lsn>,
    /// The last commit that has been passed, with its time in milliseconds.
    last: Option<(Lsn, i64)>,
    /// After a restore: commits up to this time have had their events.
    written_until_ms: Option<i64>,
    /// The head that was last written through.
    head: Option<Anchor>,
}

/// A BEGIN or an END that is in the topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Written {
    commit: Lsn,
    is_end: bool,
    time_ms: i64,
}

impl Transactions {
    /// `fallback` is the position to take if neither the topic nor the takeover gives one.
    pub async fn resume(context: &Context, config: &Debezium, fallback: Lsn) -> Result<Transactions> {
        let takeover = survey::takeover(context, config).await?;
        let destination = topic::shared(context, config, transaction_topic(config), false).await?;
        // A pipeline that began with a snapshot owes nothing for the time between an earlier connector and itself.
        let first = takeover.transactions_from.filter(|_| takeover.reached.is_none());
        let last = last_written(context, &destination).await?.filter(|last| Some(last.commit) >= first);
        let is_unused = destination.ends.iter().all(|end| *end == 0);
        let from_takeover = takeover.transactions_from.filter(|_| is_unused);
        let from_topic = last.map(|last| if last.is_end { last.commit.next() } else { last.commit });
        Ok(Transactions {
            writer: TransactionWriter::new(config, &context.registry).await?,
            destination,
            next: from_topic.or(from_takeover).unwrap_or(fallback),
            begun: last.filter(|last| !last.is_end).map(|last| last.commit),
            // The connector's events have other times than their commits.
            last: last
                .filter(|last| Some(last.commit) > takeover.reached && last.is_end)
                .map(|it| (it.commit, it.time_ms)),
            written_until_ms: None,
            head: None,
        })
    }

    pub async fn write_through(&mut self, context: &Context, head: Anchor) -> Result<()> {
        if self.head == Some(head) {
            return Ok(());
        }
        self.follow_restore(context).await?;
        while self.next <= head.lsn {
            let span = context.transactions.span(&context.server, &context.pipeline.tables, self.next).await?;
            let (mut records, mut last) = (Records::unframed(self.destination.clone()), self.last);
            let mut next = head.lsn.next();
            for (commit, ticks) in
                span.commits.iter().copied().filter(|(commit, _)| (self.next..=head.lsn).contains(commit))
            {
                let time = context.clock.utc_ms(&context.server, ticks, last.map_or(0, |(_, time)| time)).await?;
                let counts = span.counts(commit);
                (last, next) = (Some((commit, time)), commit.next());
                if !counts.is_empty() && Some(time) > self.written_until_ms {
                    let begin = (self.begun != Some(commit)).then(|| self.writer.begin(commit, time));
                    let end = self.writer.end(commit, time, &context.label, &counts);
                    begin.iter().chain([&end]).for_each(|(key, value)| records.add_whole(key, value));
                }
            }
            if records.size() > 0 {
                context.publisher.send(records).await?;
            }
            (self.next, self.last) = (next, last);
            self.written_until_ms.take_if(|until| last.is_some_and(|(_, time)| time > *until));
        }
        self.head = Some(head);
        Ok(())
    }

    async fn follow_restore(&mut self, context: &Context) -> Result<()> {
        let Some((commit, time_ms)) = self.last else { return Ok(()) };
        let is_intact = match look_up_commit(&context.server, commit).await? {
            (Some(ticks), _) => context.clock.utc_ms(&context.server, ticks, time_ms).await? == time_ms,
            // Cleanup has removed it.
            (None, oldest) => oldest > Some(commit),
        };
        if !is_intact {
            context.transactions.clear().await;
            (self.next, self.last, self.begun) = (Lsn::ZERO, None, None);
            self.written_until_ms = self.written_until_ms.max(Some(time_ms));
        }
        Ok(())
    }
}

/// The newest of the partitions' last records.
async fn last_written(context: &Context, destination: &Destination) -> Result<Option<Written>> {
    let tails = tails::read(&context.cluster, &[(&destination.topic, &destination.ends)]).await?.remove(0);
    let mut decoder = Decoder::new(&context.registry);
    blocking(move || {
        let mut last = None;
        for value in tails.iter().filter_map(|tail| tail.back()?.value.as_ref()) {
            let Some(mut stored) = decoder.decode(value)? else { continue };
            let (found, is_end) =
                (stored.get(("id", None)).zip(stored.get(("ts_ms", None))), stored.has(("status", None), "END"));
            last = last.max(found.map(|(commit, time_ms)| Written { commit, is_end, time_ms }));
        }
        Ok::<_, Error>(last)
    })
    .await
}
