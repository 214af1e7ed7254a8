//! A SQL Server stand-in for tests. See docs/mssql-sim.md.

mod cdc;
mod error;
mod query;
mod session;
mod sql;
mod store;
mod tds;
mod types;

use native_tls::{Identity, Protocol, TlsAcceptor};
use std::net::{SocketAddr, TcpListener};
use std::{collections::HashMap, error::Error, process::ExitCode, sync::Arc};
use tds::{Endpoint, statement_log::StatementLog};

const USAGE: &str = "usage: mssql-sim --listen 127.0.0.1:PORT --sa-password PASSWORD --cert CERT.pem --key KEY.pem [--statement-log FILE]";

fn main() -> ExitCode {
    let Err(error) = serve();
    eprintln!("mssql-sim: {error}");
    ExitCode::FAILURE
}

fn serve() -> Result<std::convert::Infallible, Box<dyn Error>> {
    let (mut arguments, mut options) = (std::env::args().skip(1), HashMap::new());
    while let Some(name) = arguments.next() {
        options.insert(name, arguments.next().ok_or(USAGE)?);
    }
    let [Some(address), Some(password), Some(certificate), Some(key), log] =
        ["--listen", "--sa-password", "--cert", "--key", "--statement-log"].map(|name| options.remove(name))
    else {
        return Err(USAGE.into());
    };
    let address: SocketAddr = address.parse().ok().filter(|_| options.is_empty()).ok_or(USAGE)?;
    if !address.ip().is_loopback() {
        return Err("--listen must be a loopback address".into());
    }
    let read = |path: &str| std::fs::read(path).map_err(|error| format!("{path}: {error}"));
    let identity = Identity::from_pkcs8(&read(&certificate)?, &read(&key)?)?;
    let endpoint = Arc::new(Endpoint {
        server: store::server::Server::new(&password).map_err(|error| error.message)?.into(),
        // TLS 1.3 needs TDS 8.
        tls: TlsAcceptor::builder(identity).max_protocol_version(Some(Protocol::Tlsv12)).build()?,
        statement_log: log
            .map(|path| StatementLog::open(&path).map_err(|error| format!("{path}: {error}")))
            .transpose()?,
    });
    let listener = TcpListener::bind(address).map_err(|error| format!("{address}: {error}"))?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (socket, endpoint) = (listener.accept()?.0, endpoint.clone());
        // Expressions are parsed and run recursively, and a chain of 1,000 operators is legal.
        std::thread::Builder::new().stack_size(64 << 20).spawn(move || endpoint.serve(socket))?;
    }
}
