//! The part of a table's state that lasts from one description of the table to the next.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    config::TableOptions,
    kafka::{journal::Journal, publisher::Destination},
    model::{
        Lsn, Result, TableName, checkpoint::Checkpoint, command::Commands, control::Reason, cursor::Mode,
        hash::fingerprint,
    },
    service::{Backoff, State},
    source::{context::Context, encoder, interrupt::Interrupt, poller::Subscription},
};

pub struct TaskState {
    pub context: Arc<Context>,
    pub name: TableName,
    pub options: TableOptions,
    pub subscription: Arc<Subscription>,
    pub commands: Journal<Commands>,
    /// Set only under `--once`. A CDC table has caught up when it has passed this commit.
    pub goal: Option<Lsn>,
    pub backoff: Backoff,
    /// Set when the checkpoint's position cannot be used, so that the table must start from a new one.
    pub restart: Option<Reason>,
    /// The table's topic has been compared with its checkpoint.
    pub topic_checked: bool,
    /// The table's topic in Debezium's format, once it has been opened.
    pub debezium_topic: Option<Arc<Destination>>,
    /// The mode that preflight chose last. If the checkpoint has another, the table reloads in this one.
    pub mode: Mode,
    /// Some column has a dynamic data mask, whether or not it hides anything from this login.
    pub has_masks: bool,
    /// How many times this task has started the table afresh, with a snapshot or from `start`.
    pub reloads: u32,
    /// When the last poll began, in the modes that poll on an interval. `None` makes the next poll due at once.
    pub polled_at: Option<Instant>,
    /// The last attempt gave up waiting for a lock.
    pub is_blocked: bool,
    /// The table has queued a checkpoint in this run.
    pub has_joined: bool,
}

impl TaskState {
    pub fn new(
        context: Arc<Context>,
        name: TableName,
        options: TableOptions,
        subscription: Arc<Subscription>,
        goal: Option<Lsn>,
    ) -> Self {
        let (commands, backoff) = (context.commands.clone(), Backoff::new(&context.run));
        // A tenant has no topic of its own.
        let topic_checked = context.tenant.is_some();
        Self {
            context,
            name,
            options,
            subscription,
            commands,
            goal,
            backoff,
            restart: None,
            topic_checked,
            debezium_topic: None,
            mode: Mode::Cdc,
            has_masks: false,
            reloads: 0,
            polled_at: None,
            is_blocked: false,
            has_joined: false,
        }
    }

    /// Waits until a poller wakes the table, a command arrives, or the time has passed.
    pub async fn wait_for_work(&mut self, at_most: Duration) {
        self.subscription.state().is_waiting = true;
        tokio::select! {
            () = self.subscription.woken() => {}
            () = self.commands.changed() => {}
            () = tokio::time::sleep(at_most) => {}
        }
        self.subscription.state().is_waiting = false;
    }

    /// Whether the table pauses between its reads. `--once` ignores an `interval`.
    pub fn has_interval(&self) -> bool {
        self.options.interval.is_some() && self.goal.is_none()
    }

    pub fn snapshot_requested(&self, checkpoint: &Checkpoint) -> Result<bool> {
        let is_outdated = self.context.tenant.as_ref().is_some_and(|tenant| tenant.is_outdated(&self.name));
        self.commands
            .with(|commands| is_outdated || commands.wants_snapshot(checkpoint.name(), checkpoint.next_command))
    }

    /// Fails if an operator has paused the table.
    pub fn check_not_paused(&self) -> Result<(), Interrupt> {
        let name = self.context.name_of(&self.name);
        if !self.commands.with(|commands| commands.is_paused(name))? {
            return Ok(());
        }
        let detail = format!("{} is paused. To read it again, run `tailrace resume {}`", self.name, name.arguments());
        Err(Interrupt::OnHold(State::Paused, detail))
    }

    /// A hash of the settings that decide which rows and values are read. The table reloads when it changes.
    pub fn settings_hash(&self) -> String {
        let TableOptions { watermark, filter, query, hash_columns, .. } = &self.options;
        let watermark = watermark.as_ref().filter(|_| self.mode == Mode::Watermark);
        let hash_key = encoder::hash_key(&self.context)
            .filter(|_| !hash_columns.is_empty())
            .map(|key| hex::encode(ring::hmac::sign(&key, b"recipe")));
        fingerprint(&serde_json::json!([self.mode, watermark, filter, query, hash_key]).to_string())
    }
}
