//! The arguments of `tailrace init`.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::{
    model::Result,
    ops::init::{Connection, Request, init},
};

#[derive(Args)]
#[command(
    after_help = "The password comes from MSSQL_PASSWORD or the connection string, and is never written to the file.

Examples:
  tailrace init --host db.example.com --database shop --user tailrace
  tailrace init --connection-string 'Server=tcp:db.example.com,1433;Database=shop;User ID=tailrace'
  tailrace init --connection-string 'jdbc:sqlserver://db.example.com;databaseName=shop;user=tailrace'"
)]
pub struct Arguments {
    /// The server: host, host,port or host\instance
    #[arg(long, required_unless_present = "connection_string")]
    host: Option<String>,
    /// The server's TCP port [default: 1433]
    #[arg(long)]
    port: Option<u16>,
    /// The database to read. Repeat it, or give a pattern such as 'tenant_*', to read many into one set of tables
    #[arg(long, required_unless_present = "connection_string")]
    database: Vec<String>,
    /// A SQL login, DOMAIN\name, or a service principal's client id
    #[arg(long, required_unless_present = "connection_string")]
    user: Option<String>,
    /// An ADO.NET or JDBC connection string. The other options override its values
    #[arg(long, value_name = "STRING")]
    connection_string: Option<String>,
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
    /// The pipeline's name, which is the prefix of its topics [default: the database's name]
    #[arg(long)]
    name: Option<String>,
    /// Kafka's bootstrap brokers, separated by commas
    #[arg(long, value_name = "HOST:PORT", default_value = "localhost:9092")]
    brokers: String,
    /// The schema registry's URL
    #[arg(long, value_name = "URL", default_value = "http://localhost:8081")]
    registry: String,
    /// Overwrite the pipeline file if it exists
    #[arg(long)]
    force: bool,
}

impl Arguments {
    pub async fn run(self, path: &Path) -> Result<String> {
        let connection = Connection {
            string: self.connection_string,
            host: self.host,
            port: self.port,
            databases: self.database,
            user: self.user,
            tenant_id: self.tenant_id,
            ca_file: self.ca_file,
            hostname_in_certificate: self.hostname_in_certificate,
            trust_server_certificate: self.trust_server_certificate,
        };
        let Self { name, brokers, registry, force: overwrite, .. } = self;
        init(path, Request { connection, name, brokers, registry, overwrite }).await
    }
}
