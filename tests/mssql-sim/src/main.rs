//! A SQL Server stand-in for tests. See docs/internals/mssql-sim.md.

mod cdc;
mod error;
mod query;
mod session;
mod sql;
mod store;
mod tds;
mod types;

use openssl::ssl::{AlpnError, SslAcceptor, SslFiletype, SslMethod, select_next_proto};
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
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    tls.set_certificate_chain_file(&certificate).map_err(|error| format!("{certificate}: {error}"))?;
    tls.set_private_key_file(&key, SslFiletype::PEM).map_err(|error| format!("{key}: {error}"))?;
    tls.set_alpn_select_callback(|_, offered| select_next_proto(b"\x07tds/8.0", offered).ok_or(AlpnError::ALERT_FATAL));
    let listener = TcpListener::bind(address).map_err(|error| format!("{address}: {error}"))?;
    let name = format!("mssql-sim-{}", listener.local_addr()?.port());
    let endpoint = Arc::new(Endpoint {
        server: store::server::Server::new(name, &password).map_err(|error| error.message)?.into(),
        tls: tls.build().into_context(),
        statement_log: log
            .map(|path| StatementLog::open(&path).map(Arc::new).map_err(|error| format!("{path}: {error}")))
            .transpose()?,
    });
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (socket, endpoint) = (listener.accept()?.0, endpoint.clone());
        // Expressions are parsed and run recursively, and a chain of 1,000 operators is legal.
        std::thread::Builder::new().stack_size(64 << 20).spawn(move || endpoint.serve(socket))?;
    }
}
