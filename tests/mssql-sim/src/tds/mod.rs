//! The Tabular Data Stream protocol, versions 7.4 and 8.0 (MS-TDS).

mod decode;
mod encode;
mod kerberos;
mod login;
mod ntlm;
pub mod response;
pub mod statement_log;
mod transport;

use crate::error::{Result, error, fail, unsupported};
use crate::session::{Argument, Session};
use crate::sql::{
    ast::{Name, Statement},
    parse_name,
};
use crate::store::server::Server;
use crate::types::LONG_TEXT;
use decode::Reader;
use response::Response;
use statement_log::StatementLog;
use std::{io, net::TcpStream, sync::Arc};
use transport::Transport;

const BATCH: u8 = 1;
const RPC: u8 = 3;
const ATTENTION: u8 = 6;
const BULK_LOAD: u8 = 7;
const TRANSACTION_MANAGER: u8 = 14;

/// Their first parameter returns a handle. No other output parameter is implemented.
const PREPARING: [&str; 2] = ["sp_prepare", "sp_prepexec"];

pub struct Endpoint {
    pub server: Arc<Server>,
    pub tls: openssl::ssl::SslContext,
    pub statement_log: Option<Arc<StatementLog>>,
}

impl Endpoint {
    /// Returns when the client leaves.
    pub fn serve(&self, socket: TcpStream) -> io::Result<()> {
        let (mut transport, login) = login::handshake(Transport::new(socket)?, &self.tls)?;
        let Some(mut session) = login.answer(&self.server, &mut transport)? else { return Ok(()) };
        let log = self.statement_log.as_ref().filter(|_| login.application == "tailrace");
        session.statement_log = log.cloned();
        loop {
            let message = transport.receive()?;
            let mut response = Response::new(&mut transport, message.kind == RPC);
            if message.kind == ATTENTION {
                response.acknowledge_attention();
            } else {
                if message.resets_session {
                    session.reset(&mut response);
                }
                if let Err(error) = handle(message.kind, Reader(&message.body), &mut session, log, &mut response) {
                    response.error(&error);
                }
            }
            response.finish()?;
        }
    }
}

fn handle(
    kind: u8,
    mut body: Reader,
    session: &mut Session,
    log: Option<&Arc<StatementLog>>,
    response: &mut Response,
) -> Result<()> {
    match session.awaited.take() {
        Some(bulk) if kind == BULK_LOAD => return session.bulk_load(&bulk, body.bulk_rows()?, response),
        Some(_) => fail!(4022, "Bulk load data was expected but not sent. The batch will be terminated."),
        None if kind == BULK_LOAD => return Err(decode::malformed()),
        None => {}
    }
    let headers = body.number(4)?;
    body.take(headers.saturating_sub(4))?;
    match kind {
        BATCH => {
            session.count_request();
            let text = LONG_TEXT.units(body.0);
            log.inspect(|log| log.record(String::from_utf16_lossy(&text), None));
            session.run_batch(&text, Default::default(), response)
        }
        RPC => loop {
            let (procedure, arguments) = call(&mut body)?;
            session.count_request();
            if let Some(log) = log {
                log.record_call(&procedure, &arguments);
            }
            let handle = match procedure.last() {
                name if PREPARING.contains(&name) => {
                    Some(session.prepare(arguments, name == "sp_prepexec", response)?)
                }
                _ => session.call(&procedure, arguments, response).map(|()| None)?,
            };
            response.end_procedure(handle);
            if body.take(1).is_err() || body.0.is_empty() {
                return Ok(());
            }
        },
        TRANSACTION_MANAGER => {
            session.run_statements(&transaction_request(&mut body)?, &mut Default::default(), response)
        }
        _ => Err(unsupported(format!("TDS packets of type {kind}"))),
    }
}

fn call(body: &mut Reader) -> Result<(Name, Vec<Argument>)> {
    let name = match body.number(2)? {
        0xFFFF => match body.number(2)? {
            10 => "sp_executesql".into(),
            11 => "sp_prepare".into(),
            12 => "sp_execute".into(),
            13 => "sp_prepexec".into(),
            15 => "sp_unprepare".into(),
            id => return Err(unsupported(format!("the system procedure with id {id}"))),
        },
        length => body.text(length)?,
    };
    body.take(2)?;
    let prepares = PREPARING.contains(&name.as_str());
    let mut arguments = Vec::new();
    // 0xFF separates the calls of one message.
    while body.0.first().is_some_and(|byte| *byte != 0xFF) {
        let (name, status) = (body.short_text()?, body.number(1)?);
        if status & 1 == 1 && !(prepares && arguments.is_empty()) {
            return Err(unsupported("OUTPUT parameters"));
        }
        let (ty, value) = body.typed_value()?;
        arguments.push(Argument { name: Some(name).filter(|name| !name.is_empty()), ty, value });
    }
    if arguments.len() > 2100 {
        fail!(8003, "The incoming request has too many parameters. The server supports a maximum of 2100 parameters.");
    }
    Ok((parse_name(&name).ok_or_else(|| error(2812, format!("Could not find stored procedure '{name}'.")))?, arguments))
}

fn transaction_request(body: &mut Reader) -> Result<Vec<Statement>> {
    let mut statements = Vec::new();
    match body.number(2)? {
        5 => {}
        end @ (7 | 8) => {
            statements.push(if end == 7 { Statement::Commit } else { Statement::Rollback });
            body.short_text()?;
            if body.number(1)? & 1 == 0 {
                return Ok(statements);
            }
        }
        other => return Err(unsupported(format!("transaction manager request {other}"))),
    }
    let level = body.number(1)?;
    if level != 0 {
        statements.push(Statement::SetOption(
            "TRANSACTION ISOLATION LEVEL".into(),
            if level == 5 { "SNAPSHOT" } else { "READ COMMITTED" }.into(),
        ));
    }
    statements.push(Statement::Begin);
    Ok(vec![Statement::Block(statements)])
}
