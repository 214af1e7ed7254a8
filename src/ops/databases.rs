//! The `--database` option, and the databases that a command has to visit in a pipeline with `databases`.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::future::join_all;

use crate::{
    config::{self, Pipeline},
    kafka::checkpoints::Checkpoints,
    model::{Databases, Error, Result, error::did_you_mean},
    source::binding::SourceDatabase,
    sqlserver::{
        Server,
        instance::{Instance, Listed},
    },
};

/// How many databases a command works on at once.
pub const AT_ONCE: usize = 8;
const NAMED: usize = 3;

/// A database that one of the servers lists.
pub struct Found {
    pub instance: Arc<Instance>,
    pub listed: Listed,
}

impl Found {
    /// The `[source]` that would name this database alone.
    pub fn config(&self) -> config::Source {
        self.instance.config.with_database(&self.listed.name)
    }

    pub async fn connect(&self) -> Result<SourceDatabase> {
        match &self.listed.obstacle {
            Some(obstacle) => Err(Error::process(format!("the database {obstacle}"))),
            None => SourceDatabase::of_tenant(&self.instance, &self.listed).await,
        }
    }
}

/// The databases among the pipeline's that are `chosen`, in order, and the failure of each server that does not answer.
/// `expected` are those that the source has read.
pub async fn find(
    pipeline: &Pipeline,
    chosen: &Databases,
    expected: &BTreeSet<String>,
) -> Result<(Vec<Found>, Vec<Error>)> {
    let list = async |config: config::Source| {
        let master = Server::new(&config)?;
        let instance = Arc::new(Instance::connect(config, master).await?);
        let listed = instance.list(expected).await?;
        Ok(listed.into_iter().map(|listed| Found { instance: instance.clone(), listed }).collect::<Vec<_>>())
    };
    let (mut found, mut failures) = (Vec::new(), Vec::new());
    for listing in join_all(pipeline.source()?.by_server().into_iter().map(list)).await {
        listing.map_or_else(|failure| failures.push(failure), |listed| found.extend(listed));
    }
    if failures.is_empty() && !chosen.is_all() {
        select(chosen, &found.iter().map(|it| it.listed.label.clone()).chain(expected.iter().cloned()).collect())?;
    }
    found.retain(|it| chosen.contains(&it.listed.label));
    // A database that has moved may have left an offline copy behind.
    found.sort_by_cached_key(|it| (it.listed.label.clone(), it.listed.obstacle.is_some()));
    found.dedup_by(|copy, first| copy.listed.label == first.listed.label && copy.listed.obstacle.is_some());
    Ok((found, failures))
}

/// Fails if the option is given to a pipeline with one `database`.
pub fn require_many(chosen: &Databases, has_many: bool) -> Result<()> {
    match has_many || chosen.is_all() {
        true => Ok(()),
        false => Err(Error::usage("--database chooses among `databases`, and this pipeline reads one `database`")),
    }
}

/// The databases among `known` that are `chosen`. Each name or pattern must match one.
pub fn select(chosen: &Databases, known: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let matches = |text: &&String| known.iter().any(|database| Databases(vec![(*text).clone()]).contains(database));
    match chosen.0.iter().find(|text| !matches(text)) {
        Some(text) => Err(Error::process(format!("the pipeline has no database {text}.{}", did_you_mean(text, known)))),
        None => Ok(known.iter().filter(|database| chosen.contains(database)).cloned().collect()),
    }
}

/// The same among the databases that the source has published.
pub fn select_published(chosen: &Databases, stored: &Checkpoints) -> Result<BTreeSet<String>> {
    require_many(chosen, stored.are_shared() || stored.tables.is_empty())?;
    select(chosen, &stored.databases())
}

/// Names the first few, and counts the rest.
pub fn some_of<T: AsRef<str>>(databases: impl IntoIterator<Item = T>) -> String {
    let mut databases = databases.into_iter();
    let named: Vec<String> = databases.by_ref().take(NAMED).map(|it| it.as_ref().to_owned()).collect();
    match databases.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
