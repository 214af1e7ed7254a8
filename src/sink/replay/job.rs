//! What a replay is to do, worked out from the user's arguments.

use super::topic::{Origin, Topic};
use crate::{
    config::TableOptions,
    kafka::journal::{ControlLog, Journal},
    model::{Databases, Error, Result, TableName},
    sink::{
        assignment::{Assignments, Placement},
        context::Sink,
    },
    targets,
};

/// A target as the user names it. Without a schema, it goes into the schema of the table's usual target.
#[derive(Clone, Debug)]
pub struct NewTarget {
    pub schema: Option<String>,
    pub name: String,
}

pub struct Job {
    pub table: TableName,
    pub options: TableOptions,
    pub target: TableName,
    /// Whether `target` is the one that the sink loads this table into.
    pub is_usual_target: bool,
    pub origin: Origin,
    /// In a shared table, the databases to replay.
    pub databases: Databases,
    /// The offsets that `origin` stood for when the replay started.
    pub asked: Vec<i64>,
}

impl Job {
    pub async fn resolve(
        sink: &Sink,
        control: &Journal<ControlLog>,
        table: &TableName,
        (origin, databases): (Origin, Databases),
        into: Option<NewTarget>,
    ) -> Result<Job> {
        let (pipeline, config) = (&sink.pipeline, sink.pipeline.sink()?);
        let states = sink.pool.lease().await?.states().await?;
        let assignments = control.with(|log| Assignments::new(pipeline, config, states).take_new(log))?;
        let assignment = assignments.into_iter().find(|assignment| assignment.table == *table);
        let assignment = assignment
            .ok_or_else(|| Error::usage(format!("no [[tables]] entry of the pipeline file names {table}")))?;
        let usual = assignment.placement.as_ref().map(Placement::target).map_err(|failure| failure.clone().at(table));
        let target = match into {
            Some(NewTarget { schema, name }) => {
                let schema = schema.map_or_else(|| usual.clone().map(|usual| usual.schema.clone()), Ok)?;
                targets::spec(config).names.table(&TableName::new(schema, name))
            }
            None => usual.clone()?.clone(),
        };
        let is_usual_target = usual == Ok(&target);
        let asked = Topic::look_up(&sink.cluster, control, table).await?.offsets_of(&origin, &sink.cluster).await?;
        Ok(Job { table: table.clone(), options: assignment.options, target, is_usual_target, origin, databases, asked })
    }
}
