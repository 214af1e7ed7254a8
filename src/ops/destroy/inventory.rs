//! Finds everything that belongs to a pipeline, without creating or changing anything.
//!
//! A topic's prefix alone does not prove that it is the pipeline's. A table's topic counts only if a checkpoint or a
//! control event names it, or if the source would use that name and the topic holds no foreign records.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tracing::warn;

use crate::{
    config::Pipeline,
    format::registry::Registry,
    kafka::{
        Cluster, checkpoints, checkpoints::Checkpoints, continuity, journal::ControlLog, provision, reader::Until,
    },
    model::{
        Kind, Pattern, Result, StreamName, TableName,
        binding::{Binding, SOURCE},
        checkpoint::Checkpoint,
        command::{Commands, Request},
        cursor::Mode,
        union,
    },
    ops::{binding, stored, table_argument},
    sink,
    source::{self, binding::SourceDatabase, selection},
    sqlserver::{identity, platform::Platform},
    targets::{SessionPool, state::TableState},
};

/// What `destroy` would remove, and what it would leave.
pub struct Inventory {
    pub cluster: Arc<Cluster>,
    pub registry: Registry,
    pub pool: Option<SessionPool>,
    /// The selected tables, or `None` for the whole pipeline.
    pub tables: Option<BTreeSet<TableName>>,
    pub topics: OwnedTopics,
    pub groups: BTreeSet<String>,
    pub subjects: Vec<String>,
    pub states: Vec<TableState>,
    pub work_tables: Vec<String>,
    /// Those that have a position. In a pipeline with `databases` they are the tenants', in order of database.
    pub checkpoints: Vec<Checkpoint>,
    /// The source database's current name and platform, if it was reached.
    pub database: Option<(String, Platform)>,
    /// Topics with the pipeline's prefix that are not known to be its own. They stay.
    pub unclaimed_topics: BTreeSet<String>,
    /// The pipeline's sinks whose targets this file does not name. Their states stay.
    pub other_sinks: Vec<Binding>,
}

pub struct OwnedTopics {
    /// The topics that belong to single tables.
    pub data: Vec<String>,
    /// The topics that all tables share, such as the checkpoints. Empty unless the whole pipeline is destroyed.
    pub shared: Vec<String>,
}

impl OwnedTopics {
    pub fn all(&self) -> Vec<String> {
        [&self.data[..], &self.shared].concat()
    }
}

/// What the pipeline keeps in the target that the file names.
#[derive(Default)]
struct InTarget {
    binding: Option<Binding>,
    states: Vec<TableState>,
    work_tables: Vec<String>,
}

impl Inventory {
    /// Fails if the file names another database or target than the pipeline is bound to, as an edited copy of its
    /// file may.
    pub async fn find(pipeline: &Pipeline, pattern: Option<&Pattern>) -> Result<Inventory> {
        let cluster = Cluster::new(pipeline)?;
        let (commands, log, stored, present) = tokio::try_join!(
            stored::commands(&cluster),
            stored::control(pipeline, &cluster),
            checkpoints::read(&cluster, Until::LastStableOffset),
            provision::list_topics(&cluster)
        )?;
        let mut tenants: Vec<Checkpoint> =
            stored.tenants().map(|it| Checkpoint { shape: union::empty(), ..it }).collect();
        let source = own_source(pipeline, &commands, &stored).await?;
        let mut checkpoints = stored.tables;

        let announced = log.values().flatten().map(|event| (event.topic.clone(), event.table.clone()));
        let mut owners: BTreeMap<String, TableName> =
            announced.chain(checkpoints.values().map(|it| (it.topic.clone(), it.table.clone()))).collect();
        if let Some(source) = &source {
            let label = source::binding::label(&source.database, &checkpoints);
            for (topic, table) in expected_topics(pipeline, &cluster, source, &label) {
                if present.contains(&topic) && !owners.contains_key(&topic) && is_ours(&cluster, &topic, &table).await?
                {
                    owners.insert(topic, table);
                }
            }
        }

        let watermarked = tenants.iter().filter(|it| it.mode == Mode::Watermark).map(Checkpoint::name);
        let keys_topic = |name: StreamName<'_>| {
            (cluster.topics.published_keys(&cluster.config, name, &Default::default()).name, name.table.clone())
        };
        owners.extend(owners.values().map(StreamName::from).chain(watermarked).map(keys_topic).collect::<Vec<_>>());

        let pool = pipeline.sink.as_ref().map(|sink| SessionPool::new(&pipeline.name, sink)).transpose()?;
        let mut target = InTarget::default();
        if let Some(pool) = &pool {
            let found = InTarget::find(pipeline, pool, pattern, &commands, &log).await;
            pool.close().await;
            target = found?;
        }

        let known = owners.values().chain(target.states.iter().map(|state| &state.table));
        let tables = pattern.map(|pattern| table_argument::select(pattern, &known.cloned().collect())).transpose()?;
        let is_chosen = |table: &TableName| tables.as_ref().is_none_or(|tables| tables.contains(table));
        checkpoints.retain(|table, it| is_chosen(table) && it.sharing.is_none());
        tenants.retain(|it| is_chosen(&it.table));
        target.states.retain(|state| is_chosen(&state.table));
        let data = owners.iter().filter(|(_, table)| is_chosen(table)).map(|(topic, _)| topic.clone()).collect();
        let mut topics = OwnedTopics { data, shared: Vec::new() };
        let (mut groups, mut unclaimed_topics) = (BTreeSet::new(), BTreeSet::new());
        if tables.is_none() {
            let optional = [cluster.topics.dead_letters(&cluster.config), cluster.topics.summaries()];
            let shared = cluster.topics.internal().into_iter().chain(optional);
            topics.shared = shared.map(|topic| topic.name).collect();
            unclaimed_topics = present.clone();
            unclaimed_topics.retain(|topic| !owners.contains_key(topic) && !topics.shared.contains(topic));
            groups = provision::list_groups(&cluster).await?;
        }
        // A subject can outlive its topic, so subjects are looked up before the missing topics are filtered out.
        let registry = Registry::new(pipeline.registry.as_ref())?;
        let subjects = registry.subjects_of(&topics.all()).await?;
        for names in [&mut topics.data, &mut topics.shared] {
            names.retain(|topic| present.contains(topic));
        }
        Ok(Inventory {
            other_sinks: other_sinks(&commands, target.binding.as_ref()),
            database: source.map(|source| (source.database.name, source.database.server_info.platform)),
            checkpoints: checkpoints.into_values().chain(tenants).collect(),
            states: target.states,
            work_tables: target.work_tables,
            cluster,
            registry,
            pool,
            tables,
            topics,
            groups,
            subjects,
            unclaimed_topics,
        })
    }
}

/// Connects to the source and checks its binding. An unreachable source gives `None`, because a database that is gone
/// is a common reason to destroy its pipeline. But it is an error if the file also names another address than the
/// bound one.
async fn own_source(pipeline: &Pipeline, commands: &Commands, stored: &Checkpoints) -> Result<Option<SourceDatabase>> {
    let (bound, checkpoints) = (commands.binding(SOURCE), &stored.tables);
    let Some(config) = &pipeline.source else { return Ok(None) };
    source::binding::require_same_kind(pipeline, checkpoints)?;
    if config.has_many_databases() {
        match source::Servers::connect(pipeline).await {
            Ok(servers) => servers.require_own(pipeline, commands, stored).await?,
            Err(error) => warn!("going on without the source: {error}"),
        }
        return Ok(None);
    }
    match SourceDatabase::connect(pipeline).await {
        Ok(found) => {
            found.check_binding(&pipeline.name, bound.cloned(), checkpoints).await?.require().map(|_| Some(found))
        }
        Err(error) => match bound.filter(|bound| !identity::is_named_by(&bound.identity, &config.into())) {
            Some(bound) => Err(error.at(format!(
                "the pipeline `{}` reads {}, and this file names another database, which does not answer",
                pipeline.name, bound.identity
            ))),
            None => {
                warn!("going on without the source: {error}");
                Ok(None)
            }
        },
    }
}

/// The topics that the source would create for the selected tables. It creates a topic before the first checkpoint,
/// so a crash can leave a topic that no checkpoint names.
fn expected_topics(
    pipeline: &Pipeline,
    cluster: &Cluster,
    source: &SourceDatabase,
    label: &str,
) -> Vec<(String, TableName)> {
    let selected = selection::select_tables(pipeline, &source.listing, [].into_iter());
    let topic = |(table, options)| (cluster.topics.data(&cluster.config, label, &table, &options, false).name, table);
    selected.into_iter().map(topic).collect()
}

async fn is_ours(cluster: &Arc<Cluster>, topic: &str, table: &TableName) -> Result<bool> {
    match continuity::refuse_foreign(cluster, topic, table).await {
        Err(refusal) if refusal.kind == Kind::Table => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

impl InTarget {
    async fn find(
        pipeline: &Pipeline,
        pool: &SessionPool,
        pattern: Option<&Pattern>,
        commands: &Commands,
        log: &ControlLog,
    ) -> Result<InTarget> {
        let mut lease = pool.lease().await?;
        let (stored, binding) = (lease.states_if_any().await?, sink::binding::find(pipeline.sink()?).await?);
        // Once the control topic has been deleted there is no binding to check, and the states are recognized by the
        // pipeline's name alone.
        if !log.is_empty() {
            binding::judge_target(pipeline, binding.clone(), commands, &stored, log)?.require()?;
        }
        let mut states: Vec<TableState> = stored.into_values().map(|stored| stored.state).collect();
        states.retain(|state| state.pipeline == pipeline.name);
        if let Some(pattern) = pattern {
            let chosen: Vec<TableName> =
                pattern.select(states.iter().map(|it| &it.table)).into_iter().cloned().collect();
            states.retain(|state| chosen.contains(&state.table));
        }
        let work_tables = if states.is_empty() { Vec::new() } else { lease.work_tables(&states).await? };
        Ok(InTarget { binding: Some(binding), states, work_tables })
    }
}

fn other_sinks(commands: &Commands, own: Option<&Binding>) -> Vec<Binding> {
    let services = commands.entries.iter().filter_map(|(_, command)| match &command.request {
        Request::Rebind(binding) if !binding.service.starts_with(SOURCE) => Some(binding.service.as_str()),
        _ => None,
    });
    let bound = services.collect::<BTreeSet<_>>().into_iter().filter_map(|service| commands.binding(service));
    bound.filter(|sink| own.is_none_or(|own| !sink.identity.is_still_at(&own.identity))).cloned().collect()
}
