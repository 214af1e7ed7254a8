//! PRELOGIN and LOGIN7.

use super::transport::{LARGEST_TLS_PACKET, PRELOGIN, Transport};
use super::{decode::Reader, kerberos, ntlm::Challenge, response::Response};
use crate::error::{Error, Result, error, fail};
use crate::session::Session;
use crate::store::admission::{Admission, KerberosProof};
use crate::store::lock;
use crate::store::server::{ADMINISTRATOR, Connection, Server, VERSION};
use crate::types::LONG_TEXT;
use openssl::ssl::SslContext;
use std::{io, sync::Arc};

const LOGIN7: u8 = 16;
const SSPI: u8 = 17;
const SSPI_TOKEN: u8 = 0xED;
const INTEGRATED_SECURITY: usize = 0x80;
const HAS_EXTENSION: usize = 0x10;
const FEDAUTH: usize = 2;
const ENCRYPTION: u8 = 1;
const FEDAUTH_REQUIRED: u8 = 6;
const READ_ONLY_INTENT: usize = 0x20;
const ENCRYPT_LOGIN_ONLY: u8 = 0;
const ENCRYPT_ALL: u8 = 1;
const ENCRYPT_NOTHING: u8 = 2;

pub struct Login {
    pub application: String,
    user: String,
    proof: Proof,
    server_name: String,
    database: String,
    packet_size: usize,
    read_intent: bool,
    strict: bool,
}

enum Proof {
    Password(String),
    Token(String),
    /// NTLM's first message, or a Kerberos ticket.
    Windows(Vec<u8>),
}

/// `host` or `host\instance`, and the port.
type Route = (String, u16);

pub fn handshake(mut transport: Transport, tls: &SslContext) -> io::Result<(Transport, Login)> {
    let strict = transport.is_strict()?;
    if strict {
        transport.start_tls(tls, true)?;
    }
    let prelogin = transport.receive()?;
    let option = |token: u8| {
        let mut options = prelogin.body.chunks_exact(5).take_while(|option| option[0] != 0xFF);
        let option = options.find(|option| option[0] == token)?;
        prelogin.body.get(usize::from(u16::from_be_bytes([option[1], option[2]])))
    };
    let encryption = match option(ENCRYPTION).filter(|_| prelogin.kind == PRELOGIN).ok_or(io::ErrorKind::InvalidData)? {
        _ if strict => ENCRYPT_NOTHING,
        wish @ (&ENCRYPT_LOGIN_ONLY | &ENCRYPT_NOTHING) => *wish,
        _ => ENCRYPT_ALL,
    };
    let [high, low] = VERSION[2].to_be_bytes();
    // Version, encryption, instance, thread and MARS.
    let values: [&[u8]; 5] = [&[VERSION[0] as u8, VERSION[1] as u8, high, low, 0, 0], &[encryption], &[0], &[], &[0]];
    let mut options: Vec<(u8, &[u8])> = (0..).zip(values).collect();
    options.extend(option(FEDAUTH_REQUIRED).map(|_| (FEDAUTH_REQUIRED, &[1][..])));
    let (mut reply, mut data) = (Vec::new(), vec![0xFF]);
    for (token, value) in &options {
        reply.extend([*token, 0, (options.len() * 5 + data.len()) as u8, 0, value.len() as u8]);
        data.extend(*value);
    }
    transport.send(true, &[reply, data].concat())?;
    if encryption != ENCRYPT_NOTHING {
        transport.start_tls(tls, false)?;
    }
    let message = transport.receive()?;
    if encryption == ENCRYPT_LOGIN_ONLY {
        transport.stop_tls();
    }
    let login = Login::parse(&message.body, strict).ok().filter(|_| message.kind == LOGIN7);
    Ok((transport, login.ok_or(io::ErrorKind::InvalidData)?))
}

/// The access token among a login's features. It must echo that the server asked for one.
fn token(mut features: Reader) -> Result<Option<String>> {
    while let id @ ..0xFF = features.number(1)? {
        let length = features.number(4)?;
        let mut feature = Reader(features.take(length)?);
        // The library "security token", and the echo.
        if id == FEDAUTH && feature.number(1)? == 0b11 {
            let length = feature.number(4)?;
            return feature.text(length / 2).map(Some);
        }
    }
    Ok(None)
}

impl Login {
    fn parse(body: &[u8], strict: bool) -> Result<Self> {
        let from = |offset| Reader::at(body, offset);
        let field = |at: usize| from(from(at).number(2)?).take(2 * from(at + 2).number(2)?);
        let text = |bytes: &[u8]| LONG_TEXT.string(&bytes.into());
        let password: Vec<u8> = field(44)?.iter().map(|byte| (byte ^ 0xA5).rotate_left(4)).collect();
        let packet_size = match from(8).number(4)? {
            0 => 4096,
            size => size.clamp(512, 32_767),
        };
        let token = match from(27).number(1)? & HAS_EXTENSION {
            0 => None,
            _ => token(from(from(from(56).number(2)?).number(4)?))?,
        };
        let proof = match from(25).number(1)? & INTEGRATED_SECURITY {
            0 => token.map_or_else(|| Proof::Password(text(&password)), Proof::Token),
            _ => Proof::Windows(from(from(78).number(2)?).take(from(80).number(2)?)?.into()),
        };
        Ok(Self {
            user: text(field(40)?),
            proof,
            strict,
            server_name: text(field(52)?),
            application: text(field(48)?),
            database: text(field(68)?),
            packet_size,
            read_intent: from(26).number(1)? & READ_ONLY_INTENT != 0,
        })
    }

    /// None if the login was refused or sent on.
    pub fn answer(&self, server: &Arc<Server>, transport: &mut Transport) -> io::Result<Option<Session>> {
        let name = if self.database.is_empty() { "master" } else { &self.database };
        let (database, unset) = (server.database(name), Default::default());
        let admission = database.as_ref().map_or(&unset, |database| &database.admission);
        if lock(admission).strict_only && !self.strict {
            return Ok(None);
        }
        let (account, keytab, how, grants_any_size) = {
            let it = lock(admission);
            (it.windows_account.clone(), it.keytab.clone(), it.kerberos_proof, it.grants_any_packet_size)
        };
        let is_windows_account = match &self.proof {
            Proof::Windows(negotiate) if negotiate.starts_with(b"NTLMSSP") => challenge(transport, negotiate, account)?,
            Proof::Windows(ticket) => accept_ticket(transport, ticket, keytab, how)?,
            _ => false,
        };
        let held = lock(admission).wake();
        std::thread::sleep(held);
        let is_limited = transport.is_encrypted() && !grants_any_size;
        let packet_size = if is_limited { self.packet_size.min(LARGEST_TLS_PACKET) } else { self.packet_size };
        let verdict = self.judge(server, &mut lock(admission), is_windows_account);
        let socket = transport.socket.try_clone()?;
        let mut response = Response::new(transport, false);
        let mut session = None;
        match verdict {
            Err(refusal) => response.error(&refusal),
            Ok((_, Some((server, port)))) => {
                self.accept(&mut response, packet_size);
                response.route(&server, port);
            }
            Ok((login, None)) => {
                let application = self.application.clone();
                let connection = Connection {
                    login,
                    application,
                    read_intent: self.read_intent,
                    database_id: 0,
                    callers: Vec::new(),
                    visited: Vec::new(),
                    socket,
                };
                session = Session::open(server, connection, name, &mut response).ok();
                if session.is_some() {
                    self.accept(&mut response, packet_size);
                } else {
                    let message = format!("Cannot open database \"{name}\" requested by the login. The login failed.");
                    response.message(&error(4060, message));
                    response.error(&failed(&self.user));
                }
            }
        }
        response.finish()?;
        transport.packet_size = packet_size;
        Ok(session)
    }

    fn accept(&self, response: &mut Response, packet_size: usize) {
        response.accept_login(packet_size);
        if matches!(self.proof, Proof::Token(_)) {
            response.accept_token();
        }
    }

    /// The login to run as, and where to go instead.
    fn judge(
        &self,
        server: &Server,
        admission: &mut Admission,
        is_windows_account: bool,
    ) -> Result<(String, Option<Route>)> {
        match admission.errors.pop_front() {
            Some(40613) => fail!(
                40613,
                "Database '{}' is not currently available. Please retry the connection later.",
                self.database
            ),
            Some(number) => fail!(number, "The service cannot take this login now."),
            None => {}
        }
        let hop = admission.route.iter().position(|(server, _)| *server == self.server_name);
        let mut user = self.user.as_str();
        if let Some(gateway) = &admission.gateway {
            let wanted;
            (user, wanted) = user.rsplit_once('@').unwrap_or((user, &self.server_name));
            if hop.is_none() && wanted.split('.').next() != gateway.split('.').next() {
                fail!(40532, "Cannot open server \"{wanted}\" requested by the login.  The login failed.");
            }
        }
        let login = match &self.proof {
            Proof::Password(password) if lock(&server.passwords).get(&user.to_lowercase()) == Some(password) => user,
            Proof::Password(_) => return Err(failed(user)),
            Proof::Token(token) if admission.token.as_ref() == Some(token) => ADMINISTRATOR,
            Proof::Token(_) => return Err(failed("<token-identified principal>")),
            Proof::Windows(_) if is_windows_account => ADMINISTRATOR,
            Proof::Windows(_) => fail!(
                18452,
                "Login failed. The login is from an untrusted domain and cannot be used with Integrated authentication."
            ),
        };
        let next = admission.route.get(hop.map_or(0, |hop| hop + 1));
        Ok((login.to_lowercase(), next.filter(|_| self.read_intent || !admission.routes_only_read_intent).cloned()))
    }
}

fn failed(user: &str) -> Error {
    error(18456, format!("Login failed for user '{user}'."))
}

fn sspi_token(token: &[u8]) -> Vec<u8> {
    [&[SSPI_TOKEN][..], &(token.len() as u16).to_le_bytes(), token].concat()
}

/// Whether the ticket is for one of the keytab's names, and tied to this TLS session.
fn accept_ticket(
    transport: &mut Transport,
    ticket: &[u8],
    keytab: Option<String>,
    how: KerberosProof,
) -> io::Result<bool> {
    let channel = [&b"tls-unique:"[..], &transport.tls_unique()].concat();
    let Some(mut proof) = keytab.and_then(|keytab| kerberos::accept(ticket, &keytab, &channel)) else {
        return Ok(false);
    };
    if let (KerberosProof::Damaged, Some(last)) = (how, proof.last_mut()) {
        *last ^= 1;
    }
    if how != KerberosProof::Missing {
        transport.send(how != KerberosProof::Joined, &sspi_token(&proof))?;
    }
    Ok(true)
}

/// Whether the client is the Windows account.
fn challenge(transport: &mut Transport, negotiate: &[u8], account: Option<(String, String)>) -> io::Result<bool> {
    let challenge = Challenge::to(negotiate).map_err(|_| io::ErrorKind::InvalidData)?;
    transport.send(true, &sspi_token(&challenge.message))?;
    let answer = transport.receive()?;
    let is_met = |account| challenge.is_met(&answer.body, &account, &transport.tls_unique()).unwrap_or(false);
    Ok(answer.kind == SSPI && account.is_some_and(is_met))
}
