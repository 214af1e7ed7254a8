//! Turns a `[source]` with `databases` into one section for each server, and for each database.

use super::{Pipeline, Source, Start, TableOptions, TargetTemplate};
use crate::model::Databases;

impl Source {
    pub fn has_many_databases(&self) -> bool {
        !self.databases.is_all()
    }

    /// The section as it applies to each server. Its `database` is `master`, where the databases are listed.
    pub fn by_server(&self) -> Vec<Source> {
        let first = Source { database: "master".to_owned(), servers: Vec::new(), ..self.clone() };
        let others = self.servers.iter().cloned().map(|server| Source {
            host: server.host,
            port: server.port,
            instance: server.instance,
            databases: Some(server.databases).filter(|own| !own.is_all()).unwrap_or_else(|| first.databases.clone()),
            prefix: server.prefix,
            user: server.user.unwrap_or_else(|| first.user.clone()),
            password: server.password.or_else(|| first.password.clone()),
            hostname_in_certificate: server.hostname_in_certificate,
            server_spn: None,
            time_zone: server.time_zone.or_else(|| first.time_zone.clone()),
            ..first.clone()
        });
        [first.clone()].into_iter().chain(others).collect()
    }

    /// The section that names just this database of the server.
    pub fn with_database(&self, database: &str) -> Source {
        Source {
            database: database.to_owned(),
            databases: Databases::default(),
            servers: Vec::new(),
            prefix: String::new(),
            ..self.clone()
        }
    }

    /// An error message if the keys that name the databases do not go together.
    pub(super) fn database_mistake(&self) -> Option<&'static str> {
        Some(match (self.database.is_empty(), self.has_many_databases()) {
            (true, false) => "[source]: `database` is missing. Add it, or `databases` to read several",
            (false, true) => "[source] has both `database` and `databases`. Keep one",
            (false, false) if !self.servers.is_empty() || !self.prefix.is_empty() => {
                "[source]: `servers` and `prefix` need `databases` in place of `database`"
            }
            _ => return None,
        })
    }
}

impl Pipeline {
    pub fn has_many_databases(&self) -> bool {
        self.source.as_ref().is_some_and(Source::has_many_databases)
    }

    /// An error message if the file has `databases`, and a key that cannot apply to many.
    pub(super) fn sharing_mistake(&self) -> Option<String> {
        let templates = self.tables.entries().filter_map(|(_, options)| options.target);
        let mut templates = templates.chain(self.sink.iter().map(|sink| sink.target.clone()));
        let is_position = |options: TableOptions| matches!(options.start, Start::After(_) | Start::AfterVersion(_));
        match () {
            () if !self.has_many_databases() => None,
            () if templates.any(|template| template.names_database()) => Some(TargetTemplate::SHARED.to_owned()),
            () if self.tables.entries().any(|(_, options)| is_position(options)) => Some(
                "`start` names an LSN or a version, and each of the `databases` has its own. Use \
                 \"now\" or \"snapshot\""
                    .to_owned(),
            ),
            () => None,
        }
    }

    pub fn with_source(&self, source: Source) -> Pipeline {
        Pipeline { source: Some(source), ..self.clone() }
    }
}
