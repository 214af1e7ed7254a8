//! PRELOGIN and LOGIN7.

use super::transport::{PRELOGIN, Transport};
use super::{decode::Reader, response::Response};
use crate::error::{Result, error};
use crate::session::Session;
use crate::store::lock;
use crate::store::server::{Connection, Server, VERSION};
use crate::types::LONG_TEXT;
use std::{io, sync::Arc};

const LOGIN7: u8 = 16;
const READ_ONLY_INTENT: usize = 0x20;
const ENCRYPT_LOGIN_ONLY: u8 = 0;
const ENCRYPT_ALL: u8 = 1;
const ENCRYPT_NOTHING: u8 = 2;

pub struct Login {
    pub application: String,
    user: String,
    password: String,
    database: String,
    packet_size: usize,
    read_intent: bool,
}

pub fn handshake(mut transport: Transport, tls: &native_tls::TlsAcceptor) -> io::Result<(Transport, Login)> {
    let prelogin = transport.receive()?;
    let mut options = prelogin.body.chunks_exact(5).take_while(|option| option[0] != 0xFF);
    let wish = options
        .find(|option| option[0] == 1)
        .and_then(|option| prelogin.body.get(usize::from(u16::from_be_bytes([option[1], option[2]]))));
    let encryption = match wish.filter(|_| prelogin.kind == PRELOGIN).ok_or(io::ErrorKind::InvalidData)? {
        wish @ (&ENCRYPT_LOGIN_ONLY | &ENCRYPT_NOTHING) => *wish,
        _ => ENCRYPT_ALL,
    };
    let [high, low] = VERSION[2].to_be_bytes();
    // Version, encryption, instance, thread and MARS.
    let values: [&[u8]; 5] = [&[VERSION[0] as u8, VERSION[1] as u8, high, low, 0, 0], &[encryption], &[0], &[], &[0]];
    let (mut reply, mut offset) = (Vec::new(), values.len() as u8 * 5 + 1);
    for (value, token) in values.iter().zip(0..) {
        reply.extend([token, 0, offset, 0, value.len() as u8]);
        offset += value.len() as u8;
    }
    transport.send(true, &[reply, vec![0xFF], values.concat()].concat())?;
    if encryption != ENCRYPT_NOTHING {
        transport.start_tls(tls)?;
    }
    let message = transport.receive()?;
    if encryption == ENCRYPT_LOGIN_ONLY {
        transport.stop_tls();
    }
    let login =
        Login::parse(&message.body).ok().filter(|_| message.kind == LOGIN7).ok_or(io::ErrorKind::InvalidData)?;
    Ok((transport, login))
}

impl Login {
    fn parse(body: &[u8]) -> Result<Self> {
        let from = |offset: usize| Reader(body.get(offset..).unwrap_or_default());
        let field = |at: usize| from(from(at).number(2)?).take(2 * from(at + 2).number(2)?);
        let text = |bytes: &[u8]| LONG_TEXT.string(&bytes.into());
        let password: Vec<u8> = field(44)?.iter().map(|byte| (byte ^ 0xA5).rotate_left(4)).collect();
        let packet_size = match from(8).number(4)? {
            0 => 4096,
            size => size.clamp(512, 32_767),
        };
        Ok(Self {
            user: text(field(40)?),
            password: text(&password),
            application: text(field(48)?),
            database: text(field(68)?),
            packet_size,
            read_intent: from(26).number(1)? & READ_ONLY_INTENT != 0,
        })
    }

    /// None if the login was refused.
    pub fn answer(&self, server: &Arc<Server>, transport: &mut Transport) -> io::Result<Option<Session>> {
        let (login, socket) = (self.user.to_lowercase(), transport.socket.try_clone()?);
        let mut response = Response::new(transport, false);
        let name = if self.database.is_empty() { "master" } else { &self.database };
        let mut session = None;
        if lock(&server.passwords).get(&login) == Some(&self.password) {
            let connection = Connection {
                login,
                application: self.application.clone(),
                read_intent: self.read_intent,
                database_id: 0,
                socket,
            };
            session = Session::open(server, connection, name, &mut response).ok();
            if session.is_none() {
                response.message(&error(
                    4060,
                    format!("Cannot open database \"{name}\" requested by the login. The login failed."),
                ));
            }
        }
        match session {
            Some(_) => response.accept_login(self.packet_size),
            None => response.error(&error(18456, format!("Login failed for user '{}'.", self.user))),
        }
        response.finish()?;
        transport.packet_size = self.packet_size;
        Ok(session)
    }
}
