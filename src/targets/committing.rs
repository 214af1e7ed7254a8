//! Runs the commits that wait in a pool's queue.
//!
//! A task is started for each commit. Once that task has a session, it takes its commit from the queue, together with
//! the others that suit it. Most tasks find that their commit has been taken already, and end.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    sync::{MutexGuard, oneshot},
    time::{Instant, timeout_at},
};

use super::{
    commit::{Failure, Load, Loaded},
    commit_queue::{ExpectedCommit, Waiting},
    pool::{SessionPool, Slot},
    session::overtaken,
};
use crate::model::{Error, Kind, Result};

/// How long a commit waits for those that have been announced.
const MAX_WAIT: Duration = Duration::from_millis(1500);

impl SessionPool {
    /// While any such guard lives, queued commits wait a little, so that they can share a transaction.
    pub fn expect_commit(&self) -> ExpectedCommit {
        self.commits.expected.send_modify(|count| *count += 1);
        ExpectedCommit(self.commits.expected.clone())
    }

    /// Commits all `loads` in one transaction. They come parents first. The caller must hold no lease meanwhile.
    pub async fn commit(self: &Arc<Self>, loads: Vec<Load>) -> Result<Vec<Loaded>, Failure> {
        if loads.is_empty() {
            return Ok(Vec::new());
        }
        let is_alone =
            !self.sql.spec().capabilities.minimizes_statements || loads.iter().any(|it| it.alone || it.has_hooks());
        let (slot, (reply, outcome)) = (loads.iter().find_map(|load| load.changes.slot()), oneshot::channel());
        self.enqueue(Waiting { since: Arc::new(Instant::now()), loads, slot, is_alone, reply });
        outcome.await.unwrap_or_else(|_| Err(Error::process("a load has ended without an outcome").into()))
    }

    /// Runs the load's statements, and rolls them back. Returns the error if the server refuses one of its rows.
    pub async fn try_load(self: &Arc<Self>, load: Load) -> Result<Option<Error>> {
        let spec = load.next.spec();
        match self.commit(vec![Load { is_trial: true, alone: true, ..load }]).await.map_err(|failure| failure.error) {
            Err(error) if spec.may_refuse_row(&error) => Ok(Some(error)),
            Err(error) if error != overtaken() => Err(error),
            _ => Ok(None),
        }
    }

    fn enqueue(self: &Arc<Self>, commit: Waiting) {
        let (pool, since, slot, is_alone) = (self.clone(), commit.since.clone(), commit.slot, commit.is_alone);
        self.commits.waiting().push(commit);
        tokio::spawn(async move {
            if !is_alone {
                let mut expected = pool.commits.expected.subscribe();
                _ = timeout_at(*since + MAX_WAIT, expected.wait_for(|count| *count == 0)).await;
            }
            let slot = pool.slot(slot).await;
            let commits = pool.commits.take(&since, slot.index(), pool.slots.len());
            if !commits.is_empty() {
                pool.run(slot, commits).await;
            }
        });
    }

    /// Runs the commits in one transaction. Each is then answered, or queued again.
    async fn run(self: &Arc<Self>, slot: MutexGuard<'_, Slot>, mut commits: Vec<Waiting>) {
        let (mut loads, mut departures) = (Vec::new(), Vec::new());
        for commit in &mut commits {
            loads.extend(&mut commit.loads);
            departures.push(commit.reply.closed());
        }
        let outcome = tokio::select! {
            outcome = self.transact(slot, loads) => outcome,
            _ = join_all(departures) => return,
        };
        match outcome {
            Ok(loaded) => {
                let mut loaded = loaded.into_iter();
                for commit in commits {
                    let own: Vec<_> = loaded.by_ref().take(commit.loads.len()).enumerate().collect();
                    commit.answer(own.into_iter().map(|(index, it)| it.map_err(Failure::of(index))).collect());
                }
            }
            Err(failure) if commits.len() == 1 => commits.remove(0).answer(Err(failure)),
            Err(failure) => self.sort_out(commits, failure),
        }
    }

    async fn transact(
        &self,
        slot: MutexGuard<'_, Slot>,
        mut loads: Vec<&mut Load>,
    ) -> Result<Vec<Result<Loaded>>, Failure> {
        self.open(slot).await?.commit(&mut loads).await
    }

    /// After a shared transaction has failed, gives the error to the commit that caused it and runs the others again.
    fn sort_out(self: &Arc<Self>, commits: Vec<Waiting>, Failure { error, load }: Failure) {
        let mut first = 0;
        for commit in commits {
            let own = first..first + commit.loads.len();
            first = own.end;
            match load {
                Some(load) if own.contains(&load) => commit.answer(Err(Failure::of(load - own.start)(error.clone()))),
                Some(_) => self.enqueue(commit),
                // The server has refused a statement that concerns several tables. Running each alone shows whose fault
                // that is.
                None if error.kind == Kind::Table => self.enqueue(Waiting { is_alone: true, ..commit }),
                None => commit.answer(Err(error.clone().into())),
            }
        }
    }
}
