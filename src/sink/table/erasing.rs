//! Carries out the `erase` commands that a table's state does not record yet.
//!
//! That happens before the table consumes anything, and a new command makes it start again. From then on its buffer
//! passes over the erased rows' events, so no row can come back between the two.

use std::sync::Arc;

use super::{loader::Loader, routing::Flush};
use crate::{
    model::{Result, command::Commands, erasure::Erasure},
    sink::erasures::Erasures,
    targets::{commit::Effect, state::TableState},
};

/// The offset finds a command from a slow clock, and the time finds one in a topic that has been created again.
pub fn outstanding<'a>(commands: &'a Commands, state: &'a TableState) -> impl Iterator<Item = (i64, &'a Erasure)> {
    let is_done = |(offset, erasure): &(i64, &Erasure)| {
        state.erased_through.is_some_and(|(through, latest_ms)| *offset <= through && erasure.at_ms <= latest_ms)
    };
    commands.erasures(&state.table).filter(move |it| !is_done(it))
}

pub async fn catch_up(loader: &mut Loader) -> Result<()> {
    let (all, new, through) = loader.context.commands.with(|commands| {
        let table = loader.table();
        let new: Vec<Erasure> = outstanding(commands, &loader.state).map(|(_, erasure)| erasure.clone()).collect();
        let latest = commands.erasures(table).map(|(offset, erasure)| (offset, erasure.at_ms));
        (Erasures::of(commands, table), new, latest.reduce(|one, other| (other.0, one.1.max(other.1))))
    })?;
    loader.erasures = Arc::new(all);
    if new.is_empty() {
        return Ok(());
    }
    loader.state.erased_through = through;
    let effects = Vec::from_iter(loader.state.created.then_some(Effect::Erase(new)));
    loader.commit(Flush::Due, effects).await
}
