//! One of the servers on which a pipeline looks for its `databases`.

use std::collections::BTreeSet;

use super::{
    Row, Server,
    errors::none_on_error,
    identity,
    platform::{self, Platform},
};
use crate::{
    config,
    model::{Result, union::MAX_DATABASE_NAME},
};

pub struct Instance {
    pub config: config::Source,
    pub master: Server,
    platform: Platform,
}

/// A database that the pipeline file selects.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub name: String,
    /// The name with the server's `prefix`, by which events, the target and the commands know the database.
    pub label: String,
    /// Its id and the time of its creation, which tell it from an earlier database of the same name.
    pub incarnation: (i32, i64),
    pub is_online: bool,
    /// Why it cannot be read now, worded to follow its name.
    pub obstacle: Option<String>,
}

/// The system databases, which no pattern selects. Azure and Amazon RDS have ids of their own for them.
const SYSTEM: [&str; 7] = ["master", "model", "msdb", "tempdb", "distribution", "SSISDB", "rdsadmin"];

impl Instance {
    /// `master` must be that of `config`, one of [`config::Source::by_server`].
    pub async fn connect(config: config::Source, master: Server) -> Result<Instance> {
        let master = master.for_many_databases();
        let platform = platform::server_info(&master).await?.platform;
        identity::pin_server(&master).await?;
        Ok(Instance { config, master, platform })
    }

    pub fn address(&self) -> String {
        identity::address(&(&self.config).into())
    }

    /// Azure SQL Database keeps a session in one database, and a listener routes a read-only login by its database.
    pub fn shares_connections(&self) -> bool {
        self.platform != Platform::AzureDatabase && !self.config.read_only
    }

    pub fn database(&self, name: &str) -> Result<Server> {
        match self.shares_connections() {
            true => Ok(self.master.sharing_connections(name)),
            false => self.master.sharing_limits(&self.config.with_database(name)),
        }
    }

    /// The databases that the pipeline file selects, in order of name. Database snapshots are left out.
    ///
    /// The server may hide a database that is offline. So each of the `expected` labels that it does not list is tried.
    pub async fn list(&self, expected: &BTreeSet<String>) -> Result<Vec<Listed>> {
        self.master.ensure_same_database()?;
        let sql = "SELECT name, database_id, create_date, state_desc, HAS_DBACCESS(name) FROM sys.databases \
             WHERE source_database_id IS NULL ORDER BY name";
        let rows = self.master.scan_catalog(sql).await?.into_iter().flatten();
        let mut listed = rows.map(|row| self.listed(&row)).collect::<Result<Vec<_>>>()?;
        listed.retain(|it| self.config.databases.contains(&it.name) && !SYSTEM.contains(&it.name.as_str()));
        let shown: BTreeSet<String> = listed.iter().map(|it| it.label.to_lowercase()).collect();
        for label in expected.iter().filter(|label| !shown.contains(&label.to_lowercase())) {
            listed.extend(self.find_hidden(label).await?);
        }
        listed.iter().for_each(|it| crate::redaction::reveal(&it.label));
        Ok(listed)
    }

    async fn find_hidden(&self, label: &str) -> Result<Option<Listed>> {
        const NO_SUCH_DATABASE: [u32; 1] = [911];
        let name = label.strip_prefix(&self.config.prefix).filter(|name| self.config.databases.contains(name));
        let Some(name) = name.filter(|_| self.shares_connections()) else { return Ok(None) };
        let obstacle =
            match none_on_error(self.master.sharing_connections(name).rows("SELECT 1").await, &NO_SUCH_DATABASE) {
                Ok(None) => return Ok(None),
                Ok(Some(_)) => "is not listed for this login. Grant it VIEW ANY DATABASE".to_owned(),
                Err(refusal) if refusal.is_of_database() => format!("is not online: {refusal}"),
                Err(outage) => return Err(outage),
            };
        Ok(Some(Listed {
            name: name.to_owned(),
            label: label.to_owned(),
            incarnation: (0, 0),
            is_online: false,
            obstacle: Some(obstacle),
        }))
    }

    fn listed(&self, row: &Row) -> Result<Listed> {
        let (name, state) = (row.get::<String>(0)?, row.get::<String>(3)?);
        let label = format!("{}{name}", self.config.prefix);
        // Where each database needs a login of its own, only that login shows whether it may enter.
        let is_closed = self.shares_connections() && row.get::<Option<i32>>(4)? != Some(1);
        let obstacle = match () {
            () if label.encode_utf16().count() > MAX_DATABASE_NAME.into() => {
                Some(format!("has a name of more than {MAX_DATABASE_NAME} characters with its `prefix`. Shorten that"))
            }
            () if state != "ONLINE" => Some(format!("is {}", state.to_lowercase().replace('_', " "))),
            () if is_closed => Some(
                "is closed to this login, or in single-user mode. For the statements that let it in, run `tailrace check --sql`"
                    .to_owned(),
            ),
            () => None,
        };
        Ok(Listed { name, label, incarnation: (row.get(1)?, row.get(2)?), is_online: state == "ONLINE", obstacle })
    }
}
