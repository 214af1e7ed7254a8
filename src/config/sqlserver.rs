//! The `[source]` and `[sink.sqlserver]` sections, which share the keys of a connection.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Kerberos, Secret, Window,
    defaults::{millis, number},
    scalars::{self, Texts},
};
use crate::model::{Databases, Error, Result, rules::Rule, types::TimePrecision};

pub const DEFAULT_PORT: u16 = 1433;

/// Defines both sections with the keys of a connection, and a [`Connection`] that either converts into. Serde's
/// `flatten` would do the same, but it loses the line of each error and lets unknown keys pass.
macro_rules! sections {
    (
        Connection { $($(#[$about:meta])* pub $key:ident: $type:ty,)* }
        Source { $($source:tt)* }
        SqlServer { $($sink:tt)* }
    ) => {
        #[derive(Clone, Debug)]
        pub struct Connection {
            /// The section that these keys came from, for messages.
            pub section: &'static str,
            pub read_only: bool,
            pub database: String,
            $(pub $key: $type,)*
        }

        #[derive(Clone, Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct Source {
            $($(#[$about])* pub $key: $type,)*
            $($source)*
        }

        #[derive(Clone, Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct SqlServer {
            $($(#[$about])* pub $key: $type,)*
            $($sink)*
        }

        impl From<&Source> for Connection {
            fn from(keys: &Source) -> Self {
                let (read_only, database) = (keys.read_only, keys.database.clone());
                Self { section: "[source]", read_only, database, $($key: Clone::clone(&keys.$key),)* }
            }
        }

        impl From<&SqlServer> for Connection {
            fn from(keys: &SqlServer) -> Self {
                let database = keys.database.clone();
                Self { section: "[sink.sqlserver]", read_only: false, database, $($key: Clone::clone(&keys.$key),)* }
            }
        }
    };
}

sections! {
    Connection {
        /// The server's name or address.
        #[serde(deserialize_with = "scalars::host")]
        pub host: String,
        /// The server's TCP port: 1433 by default. It wins over `instance`.
        #[serde(default, deserialize_with = "scalars::port")]
        pub port: Option<u16>,
        /// A named instance. SQL Server Browser is asked for its port.
        pub instance: Option<String>,
        /// A SQL login, `DOMAIN\name` for a Windows login, a Kerberos principal, or a service principal's client id.
        #[serde(default)]
        pub user: String,
        /// The password or client secret of `user`. Best given as "${VAR}" or "${file:PATH}".
        pub password: Option<Secret>,
        /// Logs in by Kerberos: with `keytab`, with `password`, or else with the tickets that `kinit` has got.
        #[serde(default)]
        pub kerberos: bool,
        /// A file with the key of `user`, for Kerberos.
        pub keytab: Option<PathBuf>,
        /// Where `kinit` keeps its tickets, in place of `KRB5CCNAME`.
        pub ticket_cache: Option<String>,
        /// The server's name in Kerberos, if it is not `MSSQLSvc/host:port`.
        pub server_spn: Option<String>,
        /// The Entra ID tenant. It makes `user` a service principal.
        pub tenant_id: Option<String>,
        /// The URL of Entra ID, outside Azure's public cloud.
        #[serde(default, deserialize_with = "scalars::optional_url")]
        pub authority_url: Option<String>,
        /// The scope that a service principal asks a token for, outside Azure's public cloud.
        pub token_scope: Option<String>,
        /// An Entra ID access token, in place of `user` and `password`.
        pub token: Option<Secret>,
        /// A file that holds an Entra ID access token. It is read for each new connection.
        pub token_file: Option<PathBuf>,
        /// "strict" is TDS 8. TLS is on either way.
        #[serde(default)]
        pub encrypt: Encrypt,
        /// A PEM file with the CA of the server's certificate, in place of the system's CAs.
        pub ca_file: Option<PathBuf>,
        /// The name in the server's certificate, if `host` is a tunnel or a private address.
        pub hostname_in_certificate: Option<String>,
        /// Skips verifying the certificate.
        #[serde(default)]
        pub trust_server_certificate: bool,
        /// The longest wait for the next row of a query.
        #[serde(default = "millis::<600_000>", deserialize_with = "scalars::duration")]
        pub query_timeout: Duration,
    }
    Source {
        /// The name of the database.
        #[serde(default)]
        pub database: String,
        /// In place of `database`: the names of several with the same tables, with `*` and `?` as wildcards.
        #[serde(default, deserialize_with = "scalars::databases")]
        #[schemars(with = "Texts")]
        pub databases: Databases,
        /// Further servers on which to look for `databases`.
        #[serde(default)]
        pub servers: Vec<OtherServer>,
        /// Goes before the names of this server's `databases` in the target, if other servers use the same names.
        #[serde(default)]
        pub prefix: String,
        /// Connects with read-only intent, for a secondary.
        #[serde(default)]
        pub read_only: bool,
        /// How many tables read a snapshot at one time.
        #[serde(default = "number::<u32, 4>", deserialize_with = "scalars::within::<_, 1, 256>")]
        pub max_concurrent_tables: u32,
        /// How many key ranges each table's snapshot reads at one time.
        #[serde(default = "number::<u32, 4>", deserialize_with = "scalars::within::<_, 1, 256>")]
        pub max_concurrent_queries: u32,
        /// The number of rows in one key range of a snapshot.
        #[serde(default = "default_rows", deserialize_with = "scalars::within::<_, 1, 1_000_000_000>")]
        pub max_rows_per_query: u32,
        /// Limits the rate of all snapshots together, in encoded megabytes.
        #[serde(default, deserialize_with = "scalars::rate")]
        pub max_mb_per_second: Option<f64>,
        /// The hours in which whole tables may be read, by SQL Server's clock, such as "22:00-05:00".
        #[schemars(with = "Option<String>")]
        pub snapshot_window: Option<Window>,
        /// How often to ask whether CDC has captured anything.
        #[serde(default = "millis::<100>", deserialize_with = "scalars::duration")]
        pub poll_interval: Duration,
        /// How long the capture job may go without a scan before it counts as stopped.
        #[serde(default = "millis::<60_000>", deserialize_with = "scalars::duration")]
        pub capture_timeout: Duration,
        /// The secret for `hash_columns`.
        pub hash_key: Option<Secret>,
        /// The server's time zone as `sys.time_zone_info` names it, for commit times.
        pub time_zone: Option<String>,
        /// "micros" writes Avro timestamps in place of exact ISO 8601 text.
        #[serde(default)]
        pub time_precision: TimePrecision,
        /// Makes a second capture instance when a column is added, and drops the first.
        #[serde(default)]
        pub manage_capture_instances: bool,
        /// Rules for schema changes: LOG, REPORT, STOP and SUSPEND.
        #[serde(default, deserialize_with = "scalars::source_rules")]
        #[schemars(with = "Texts")]
        pub ddl: Vec<Rule>,
    }
    SqlServer {
        /// The name of the database.
        pub database: String,
        /// The most rows that one statement writes. Near 5,000 locks, the server may lock the whole table instead.
        #[serde(default = "number::<u32, 4000>", deserialize_with = "scalars::within::<_, 1, 10_000_000>")]
        pub batch_size: u32,
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Encrypt {
    /// TLS inside TDS 7.4, which every server speaks.
    #[default]
    Mandatory,
    /// TDS 8: TLS from the first byte.
    Strict,
}

pub enum Credentials<'a> {
    Sql { user: &'a str, password: &'a Secret },
    Windows { domain: &'a str, user: &'a str, password: &'a Secret },
    Kerberos(Kerberos),
    ServicePrincipal { tenant: &'a str, client: &'a str, secret: &'a Secret },
    Token(&'a Secret),
    TokenFile(&'a Path),
}

impl Connection {
    /// Compares the host, the port or instance, and the database as they are written. It asks no server.
    pub fn names_same_database(&self, other: &Connection) -> bool {
        let place = |keys: &Connection| {
            let instance = keys.instance.as_deref().filter(|_| keys.port.is_none()).unwrap_or_default();
            format!("{} {} {instance} {}", keys.host, keys.port.unwrap_or(DEFAULT_PORT), keys.database).to_lowercase()
        };
        place(self) == place(other)
    }

    /// The kind of login that the keys describe. Fails if they describe none, or more than one.
    pub fn credentials(&self) -> Result<Credentials<'_>> {
        if self.kerberos || self.keytab.is_some() || self.ticket_cache.is_some() {
            return self
                .kerberos_keys()
                .map(Credentials::Kerberos)
                .map_err(|problem| Error::usage(problem).at("[source]"));
        }
        if self.server_spn.is_some() {
            return Err(Error::usage("[source]: only Kerberos uses `server_spn`. Add kerberos = true, or remove it"));
        }
        let user = self.user.as_str();
        match (&self.password, &self.tenant_id, &self.token, &self.token_file) {
            (None, None, Some(token), None) => Ok(Credentials::Token(token)),
            (None, None, None, Some(path)) => Ok(Credentials::TokenFile(path)),
            (_, _, None, None) if user.is_empty() => Err(Error::usage("[source]: `user` is missing. Add it")),
            (None, _, None, None) => Err(Error::usage("[source]: `password` is missing. Add it")),
            (Some(secret), Some(tenant), None, None) => {
                Ok(Credentials::ServicePrincipal { tenant, client: user, secret })
            }
            // The name of a SQL login cannot hold a backslash.
            (Some(password), None, None, None) => Ok(match user.split_once('\\') {
                Some((domain, user)) => Credentials::Windows { domain, user, password },
                None => Credentials::Sql { user, password },
            }),
            _ => Err(Error::usage(
                "[source] names two ways to log in. Keep `token`, or `token_file`, or `password` with or without `tenant_id`",
            )),
        }
    }

    fn kerberos_keys(&self) -> Result<Kerberos, &'static str> {
        let credentials = [self.keytab.is_some(), self.ticket_cache.is_some(), self.password.is_some()];
        if self.token.is_some() || self.token_file.is_some() || self.tenant_id.is_some() {
            Err("Kerberos and Entra ID are two ways to log in. Keep the keys of one")
        } else if credentials.into_iter().filter(|is_given| *is_given).count() > 1 {
            Err("`keytab`, `ticket_cache` and `password` are three ways to log in by Kerberos. Keep one")
        } else if self.password.is_some() && self.user.is_empty() {
            Err("`user` is missing. Add it")
        } else if self.user.contains('\\') {
            Err("for Kerberos, write `user` as name@REALM, with the domain's full name in capitals as the realm")
        } else {
            Ok(Kerberos {
                principal: Some(self.user.clone()).filter(|user| !user.is_empty()),
                keytab: self.keytab.clone(),
                ticket_cache: self.ticket_cache.clone(),
                password: self.password.clone(),
            })
        }
    }
}

fn default_rows() -> u32 {
    100_000
}

/// One entry of `[[source.servers]]`. Every other key is that of `[source]`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OtherServer {
    /// The server's name or address.
    #[serde(deserialize_with = "scalars::host")]
    pub host: String,
    /// The server's TCP port: 1433 by default. It wins over `instance`.
    #[serde(default, deserialize_with = "scalars::port")]
    pub port: Option<u16>,
    /// A named instance. SQL Server Browser is asked for its port.
    pub instance: Option<String>,
    /// The databases to read there, if they are not the `databases` of [source].
    #[serde(default, deserialize_with = "scalars::databases")]
    #[schemars(with = "Texts")]
    pub databases: Databases,
    /// Goes before the names of this server's databases in the target, if other servers use the same names.
    #[serde(default)]
    pub prefix: String,
    /// The login, if it is not that of [source].
    pub user: Option<String>,
    /// The password, if it is not that of [source].
    pub password: Option<Secret>,
    /// The name in the server's certificate, if `host` is a tunnel or a private address.
    pub hostname_in_certificate: Option<String>,
    /// The server's time zone, if it is not that of [source].
    pub time_zone: Option<String>,
}
