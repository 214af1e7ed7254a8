//! One poll for all tables: the newest captured commit, and which tables changed up to it.
//! A table that did not change is not woken, and moves its position without a query.

use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;

use crate::{
    model::{Kind, Lsn, Result, cursor::Anchor},
    sqlserver::{
        Server, capture,
        changes::{self, Probe},
    },
};

#[derive(Default)]
pub struct Poller {
    progress: Mutex<Progress>,
    watches: Mutex<Vec<Arc<Watch>>>,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub head: Option<Anchor>,
    /// Everything committed before this time on the server's clock is at or below `head`.
    pub captured_until: i64,
}

/// One table's line to the poller.
#[derive(Default)]
pub struct Watch {
    news: Mutex<News>,
    wake: Notify,
}

#[derive(Default)]
pub struct News {
    /// What to probe. A table with none is woken by any progress.
    pub probe: Option<Probe>,
    /// The table had no change from this LSN through this commit.
    pub quiet: Option<(Lsn, Anchor)>,
    /// Its description may no longer hold.
    pub stale: bool,
    /// The table can do nothing until it is woken.
    pub resting: bool,
}

impl Watch {
    pub fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().expect("no panic while news is locked")
    }

    pub async fn woken(&self) {
        self.wake.notified().await;
    }

    pub fn mark_stale(&self) {
        *self.news() = News { stale: true, ..News::default() };
        self.wake.notify_one();
    }
}

impl Poller {
    pub fn watch(&self) -> Arc<Watch> {
        let watch = Arc::<Watch>::default();
        self.watches().push(watch.clone());
        watch
    }

    pub fn progress(&self) -> Progress {
        *self.progress.lock().expect("no panic while progress is locked")
    }

    fn watches(&self) -> MutexGuard<'_, Vec<Arc<Watch>>> {
        self.watches.lock().expect("no panic while watches are locked")
    }

    /// `captured_until` must have been learned before this call.
    pub async fn poll(&self, server: &Server, captured_until: i64) -> Result<()> {
        let before = self.progress();
        let (head, same_history) = capture::head(server, before.head).await?;
        let captured_until = captured_until.max(head.map_or(0, |head| head.local_ticks));
        let moved = head != before.head;
        if !moved && same_history && captured_until <= before.captured_until {
            return Ok(());
        }
        let window =
            before.head.map(|head| head.lsn.next()).zip(head).filter(|(from, head)| same_history && *from <= head.lsn);
        let quiet = match window {
            Some((from, head)) => self.quiet_tables(server, from, head.lsn).await?,
            None => Vec::new(),
        };

        // Published before the watches are read, so one that registers meanwhile sees this head.
        *self.progress.lock().expect("no panic while progress is locked") = Progress { head, captured_until };
        for (index, watch) in self.watches().iter().enumerate() {
            if !same_history {
                watch.mark_stale();
                continue;
            }
            let mut news = watch.news();
            let was_quiet = news.probe.is_some() && quiet.get(index) == Some(&news.probe);
            if let Some((from, head)) = window.filter(|_| was_quiet) {
                news.quiet = Some((news.quiet.map_or(from, |(since, _)| since), head));
            } else if moved || news.probe.is_none() {
                news.quiet = None;
                watch.wake.notify_one();
            }
        }
        Ok(())
    }

    /// For each watch, the probe that found nothing, if it did.
    async fn quiet_tables(&self, server: &Server, from: Lsn, through: Lsn) -> Result<Vec<Option<Probe>>> {
        let mut probes: Vec<Option<Probe>> = self.watches().iter().map(|watch| watch.news().probe.clone()).collect();
        let asked: Vec<&Probe> = probes.iter().flatten().collect();
        if asked.is_empty() {
            return Ok(probes);
        }
        let changed = match changes::probe(server, &asked, from, through).await {
            // One table spoiled the request. Each looks for itself, and that one finds out why.
            Err(error) if error.kind == Kind::Table => return Ok(Vec::new()),
            changed => changed?,
        };
        for (probe, changed) in probes.iter_mut().filter(|probe| probe.is_some()).zip(changed) {
            probe.take_if(|_| changed);
        }
        Ok(probes)
    }
}
