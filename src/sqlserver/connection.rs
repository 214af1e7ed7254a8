//! Connections, kept for reuse only while they are known to be between statements.

use std::{sync::Mutex, time::Duration};

use futures_util::StreamExt;
use tiberius::{AuthMethod, Client, Query, QueryItem, QueryStream, error::Error as DriverError};
use tokio::{net::TcpStream, sync::Semaphore, time::timeout};
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::Row;
use crate::{
    config,
    model::{Error, Kind, Result, checkpoint::Parameter},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For statements that read no user table.
const SHORT_TIMEOUT: Duration = Duration::from_secs(60);
const SHORT_STATEMENTS_AT_ONCE: usize = 3;
const SETTINGS: &str =
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET TEXTSIZE 2147483647; SET DEADLOCK_PRIORITY LOW";

/// Failover, throttling, deadlocks, and a change function asked just as its range moved.
const PASSING_ERRORS: [u32; 38] = [
    64, 233, 313, 539, 596, 601, 701, 921, 922, 924, 926, 927, 942, 976, 978, 983, 1205, 1222, 3961, 4060, 4221, 6005,
    8645, 10053, 10054, 10060, 10928, 10929, 18401, 40143, 40197, 40501, 40540, 40613, 42108, 49918, 49919, 49920,
];

type Connection = Client<Compat<TcpStream>>;

pub struct Server {
    config: config::Source,
    idle: Mutex<Vec<Connection>>,
    short_statements: Semaphore,
}

/// SQL text with its parameters. Values never become text, so the server reuses one plan.
#[derive(Clone, Default)]
pub struct Statement {
    pub sql: String,
    parameters: Vec<Parameter>,
}

impl Statement {
    pub fn new(sql: impl Into<String>, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        Self { sql: sql.into(), parameters: parameters.into_iter().collect() }
    }

    /// Adds a parameter, and returns its name.
    pub fn bind(&mut self, parameter: impl Into<Parameter>) -> String {
        self.parameters.push(parameter.into());
        format!("@P{}", self.parameters.len())
    }
}

impl From<&str> for Statement {
    fn from(sql: &str) -> Self {
        Self::new(sql, [])
    }
}

pub struct Lease<'a> {
    server: &'a Server,
    connection: Option<Connection>,
    /// A statement given up midway leaves bytes on the wire, so its connection is closed.
    between_statements: bool,
}

pub struct Rows<'a> {
    server: &'a Server,
    stream: QueryStream<'a>,
    ended: &'a mut bool,
}

impl Server {
    pub fn new(config: &config::Source) -> Result<Server> {
        if let Some(path) = &config.ca_file {
            std::fs::File::open(path)
                .map_err(|cause| Error::usage(format!("[source] ca_file {}: {cause}", path.display())))?;
        }
        Ok(Server {
            config: config.clone(),
            idle: Mutex::default(),
            short_statements: Semaphore::new(SHORT_STATEMENTS_AT_ONCE),
        })
    }

    pub async fn lease(&self) -> Result<Lease<'_>> {
        let idle = self.idle().pop();
        let connection = match idle {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        Ok(Lease { server: self, connection: Some(connection), between_statements: true })
    }

    /// Every result set of a short statement.
    pub async fn result_sets(&self, statement: impl Into<Statement>) -> Result<Vec<Vec<Row>>> {
        let _turn = self.short_statements.acquire().await;
        let mut lease = self.lease().await?;
        let limit = SHORT_TIMEOUT.min(self.config.query_timeout);
        let sets = timeout(limit, lease.result_sets(statement.into())).await;
        sets.unwrap_or_else(|_| Err(self.failure(Kind::Retry, format!("no answer in {} s", limit.as_secs()))))
    }

    pub async fn rows(&self, statement: impl Into<Statement>) -> Result<Vec<Row>> {
        Ok(self.result_sets(statement).await?.into_iter().flatten().collect())
    }

    pub async fn row(&self, statement: impl Into<Statement>) -> Result<Row> {
        self.rows(statement).await?.pop().ok_or_else(|| Error::retry("SQL Server returned no row where one was due"))
    }

    fn idle(&self) -> std::sync::MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().expect("no panic while the pool is locked")
    }

    async fn connect(&self) -> Result<Connection> {
        let connected = match self.connect_to(&self.config.host, self.config.port).await {
            // Azure's gateway and read-only routing send the client on, once.
            Err(DriverError::Routing { host, port }) => {
                self.connect_to(host.split('\\').next().unwrap_or(&host), port).await
            }
            other => other,
        };
        let mut connection = connected.map_err(|error| self.explain(error))?;
        let settings = async { connection.simple_query(SETTINGS).await?.into_results().await };
        timeout(CONNECT_TIMEOUT, settings)
            .await
            .map_err(|_| self.failure(Kind::Retry, "no answer after login"))?
            .map_err(|error| self.explain(error))?;
        Ok(connection)
    }

    async fn connect_to(&self, host: &str, port: u16) -> Result<Connection, DriverError> {
        let socket =
            timeout(CONNECT_TIMEOUT, TcpStream::connect((host, port))).await.map_err(std::io::Error::from)??;
        socket.set_nodelay(true)?;
        let keepalive =
            socket2::TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));
        socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;

        let mut login = tiberius::Config::new();
        login.host(host);
        login.port(port);
        login.database(&self.config.database);
        login.application_name("tailrace");
        login.authentication(AuthMethod::sql_server(&self.config.user, self.config.password.expose()));
        login.packet_size(32_767);
        login.readonly(self.config.read_only);
        login.command_timeout(Some(self.config.query_timeout));
        match &self.config.ca_file {
            _ if self.config.trust_server_certificate => login.trust_cert(),
            Some(path) => login.trust_cert_ca(path.display()),
            None => {}
        }
        Client::connect(login, socket.compat_write()).await
    }

    fn failure(&self, kind: Kind, cause: impl std::fmt::Display) -> Error {
        if kind == Kind::Retry {
            // What broke one connection has most likely broken those that wait.
            self.idle().clear();
        }
        Error::new(kind, format!("SQL Server at {}:{}: {cause}", self.config.host, self.config.port))
    }

    fn explain(&self, error: DriverError) -> Error {
        match error {
            DriverError::Server(error) => {
                let (kind, advice) = match error.code() {
                    18456 => (Kind::Process, " Check user and password under [source]."),
                    18486..=18488 | 18470 | 40615 => (Kind::Process, ""),
                    4060 => (Kind::Retry, " Check database under [source], and that the login has a user in it."),
                    code if PASSING_ERRORS.contains(&code) || error.class() >= 17 => (Kind::Retry, ""),
                    _ => (Kind::Table, ""),
                };
                // Conversion errors quote the value, and no log may hold one.
                let message = match error.code() {
                    220 | 232 | 244 | 245 | 248 | 2628 => "a value could not be converted.",
                    _ => error.message(),
                };
                self.failure(kind, format!("{message} (error {}){advice}", error.code()))
            }
            DriverError::Tls(cause) if cause.contains("certificate") => self.failure(
                Kind::Process,
                format!("its certificate is not trusted: {cause}. Set ca_file under [source] to the certificate of its issuer"),
            ),
            DriverError::Io { message, .. } => self.failure(Kind::Retry, format!("the connection failed: {message}")),
            error @ (DriverError::Tls(_) | DriverError::Protocol(_) | DriverError::Routing { .. }) => self.failure(Kind::Retry, error),
            error => self.failure(Kind::Table, error),
        }
    }
}

impl Lease<'_> {
    pub async fn query(&mut self, statement: Statement) -> Result<Rows<'_>> {
        let mut query = Query::new(statement.sql);
        for parameter in statement.parameters {
            match parameter {
                Parameter::Int(number) => query.bind(number),
                Parameter::Float(bits) => query.bind(f64::from_bits(bits)),
                Parameter::Text(text) => query.bind(text),
                Parameter::Bytes(bytes) => query.bind(bytes),
            }
        }
        self.between_statements = false;
        let connection = self.connection.as_mut().expect("a lease holds its connection until dropped");
        let stream = query.query(connection).await.map_err(|error| self.server.explain(error))?;
        Ok(Rows { server: self.server, stream, ended: &mut self.between_statements })
    }

    pub async fn result_sets(&mut self, statement: Statement) -> Result<Vec<Vec<Row>>> {
        let mut rows = self.query(statement).await?;
        let mut sets: Vec<Vec<Row>> = Vec::new();
        while let Some(item) = rows.next_item().await? {
            match item {
                QueryItem::Metadata(_) => sets.push(Vec::new()),
                QueryItem::Row(row) => sets.last_mut().expect("the driver sends metadata first").push(Row(row)),
            }
        }
        Ok(sets)
    }

    /// The first row of a statement that reads a user table, and so may take its time.
    pub async fn first_row(&mut self, statement: Statement) -> Result<Option<Row>> {
        Ok(self.result_sets(statement).await?.into_iter().flatten().next())
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if self.between_statements {
            self.server.idle().extend(self.connection.take());
        }
    }
}

impl Rows<'_> {
    /// `None` means that the server finished without an error, which can follow any row.
    pub async fn next(&mut self) -> Result<Option<Row>> {
        while let Some(item) = self.next_item().await? {
            if let QueryItem::Row(row) = item {
                return Ok(Some(Row(row)));
            }
        }
        Ok(None)
    }

    async fn next_item(&mut self) -> Result<Option<QueryItem>> {
        let item = self.stream.next().await.transpose().map_err(|error| self.server.explain(error))?;
        *self.ended = item.is_none();
        Ok(item)
    }
}

/// For a question that some servers or logins cannot ask.
pub fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == Kind::Table => Ok(None),
        other => other.map(Some),
    }
}
