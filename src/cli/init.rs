//! The arguments of `tailrace init`.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use crate::{
    model::{Error, Result, cursor::Mode},
    ops::init::{Connection, Request, init},
};

#[derive(Args)]
#[command(
    after_help = "The password comes from MSSQL_PASSWORD or the connection string, and is never written to the file.

Examples:
  tailrace init --host db.example.com --database shop --user tailrace
  tailrace init --connection-string 'Server=tcp:db.example.com,1433;Database=shop;User ID=tailrace'
  tailrace init --connection-string 'jdbc:sqlserver://db.example.com;databaseName=shop;user=tailrace'
  tailrace init --from-debezium connector.json
  tailrace init --from-debezium http://connect.example.com:8083/connectors/shop"
)]
pub struct Arguments {
    /// The server: host, host,port or host\instance
    #[arg(long, required_unless_present_any = ["connection_string", "from_debezium"])]
    host: Option<String>,
    /// The server's TCP port [default: 1433]
    #[arg(long)]
    port: Option<u16>,
    /// The database to read. Repeat it, or give a pattern such as 'tenant_*', to read many into one set of tables
    #[arg(long, required_unless_present_any = ["connection_string", "from_debezium"])]
    database: Vec<String>,
    /// A SQL login, DOMAIN\name, or a service principal's client id
    #[arg(long, required_unless_present_any = ["connection_string", "from_debezium"])]
    user: Option<String>,
    /// An ADO.NET or JDBC connection string. The other options override its values
    #[arg(long, value_name = "STRING")]
    connection_string: Option<String>,
    /// Replace a Debezium connector: its JSON file, or its URL in Kafka Connect, which gives its offsets too
    #[arg(long, value_name = "FILE_OR_URL")]
    from_debezium: Option<String>,
    /// The Entra ID tenant of a service principal
    #[arg(long, value_name = "ID")]
    tenant_id: Option<String>,
    /// The certificate of the CA that issued the server's certificate
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The name to expect in the server's certificate, if it is not --host, as through a tunnel
    #[arg(long, value_name = "NAME")]
    hostname_in_certificate: Option<String>,
    /// Do not verify the server's certificate
    #[arg(long)]
    trust_server_certificate: bool,
    /// How to read every table that can be read so [default: CDC, or Change Tracking where that is on or there is no CDC]
    #[arg(long, value_enum, conflicts_with = "from_debezium")]
    mode: Option<ModeName>,
    /// The pipeline's name, which is the prefix of its topics [default: the database's name]
    #[arg(long)]
    name: Option<String>,
    /// Kafka's bootstrap brokers, separated by commas [default: localhost:9092]
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// A schema registry's URL, for other programs that are to decode the events
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    /// Overwrite the pipeline file if it exists
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum ModeName {
    Cdc,
    #[value(alias = "change-tracking")]
    ChangeTracking,
    Watermark,
    #[value(alias = "full-refresh")]
    FullRefresh,
}

/// Errors name the keys of a pipeline file, and there is none yet. This has the option for each.
const OPTIONS: [(&str, &str); 7] = [
    ("Set ca_file under [source] to", "Pass --ca-file with"),
    ("set hostname_in_certificate under [source] to", "pass --hostname-in-certificate with"),
    ("Check user and password, or the token, under [source]", "Check --user, and the password in MSSQL_PASSWORD"),
    ("Check database under [source]", "Check --database"),
    ("Check instance under [source], or set port", "Check the instance in --host, or pass --port"),
    (
        "tenant_id, user (the client id) and password (the client secret) under [source]",
        "--tenant-id, --user (the client id) and the client secret",
    ),
    ("set encrypt = \"strict\" under [source]", "pass a --connection-string with Encrypt=Strict"),
];

impl Arguments {
    pub async fn run(self, path: &Path) -> Result<String> {
        let connection = Connection {
            string: self.connection_string,
            properties: Default::default(),
            host: self.host,
            port: self.port,
            databases: self.database,
            user: self.user,
            tenant_id: self.tenant_id,
            ca_file: self.ca_file,
            hostname_in_certificate: self.hostname_in_certificate,
            trust_server_certificate: self.trust_server_certificate,
        };
        let Self { name, from_debezium, brokers, registry, force: overwrite, .. } = self;
        let mode = self.mode.map(|mode| match mode {
            ModeName::Cdc => Mode::Cdc,
            ModeName::ChangeTracking => Mode::ChangeTracking,
            ModeName::Watermark => Mode::Watermark,
            ModeName::FullRefresh => Mode::FullRefresh,
        });
        let with_options =
            |message: String| OPTIONS.iter().fold(message, |text, (key, option)| text.replace(key, option));
        let outcome = init(path, Request { connection, name, from_debezium, mode, brokers, registry, overwrite }).await;
        outcome.map_err(|error| Error { message: with_options(error.message), ..error })
    }
}
