//! Chooses the tables to compare.

use std::collections::BTreeMap;

use super::context::Context;
use crate::{
    config::{Pipeline, TableOptions},
    model::{Error, Result, TableName, checkpoint::Presence},
    sink::assignment::{Assignment, Assignments, Placement},
    source::selection::{Listing, select_tables},
    targets::state::TableState,
};

/// Each table with its state in the target, or with the reason why it cannot be compared.
pub type Selection = BTreeMap<TableName, Result<(TableOptions, TableState)>>;

pub fn not_loaded() -> Error {
    Error::table("it has not been loaded. See `tailrace status`, and check that the source and the sink are running")
}

/// The tables that the source has published, and that the pipeline file selects for its sink.
pub async fn loaded(pipeline: &Pipeline, context: &Context) -> Result<Selection> {
    let states = context.pool.lease().await?.states().await?;
    let mut assignments = Assignments::new(pipeline, pipeline.sink()?, states);
    let entry = |Assignment { table, options, placement }| {
        let loaded = placement.and_then(|placement| match placement {
            Placement::Existing(stored) if stored.state.created => Ok((options, stored.state)),
            _ => Err(not_loaded()),
        });
        (table, loaded)
    };
    Ok(context.control.with(|log| assignments.take_new(log))?.into_iter().map(entry).collect())
}

/// The tables to compare in the context's database. A table that the pipeline file selects but the sink has never
/// loaded is listed with an error, so that it cannot pass unnoticed.
pub fn of_database(pipeline: &Pipeline, context: &Context, listing: &Listing, mut loaded: Selection) -> Selection {
    let selected = select_tables(pipeline, listing, [].into_iter());
    loaded.retain(|table, _| match context.checkpoint(table) {
        Ok(checkpoint) => checkpoint.presence != Presence::Ended,
        Err(_) => context.database.is_none(),
    });
    selected.into_keys().map(|table| (table, Err(not_loaded()))).chain(loaded).collect()
}
