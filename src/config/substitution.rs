//! Substitutes `${VAR}` and `${file:PATH}` in the pipeline file's strings.
//!
//! Any substituted value may be a secret, so each is registered with [`redaction`], as are the literal values of secret
//! keys.

use std::{
    env::VarError,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use toml::{Spanned, de::DeValue};

use super::{
    Secret,
    document::Mistake,
    files::{self, MAX_BYTES},
    json_schema,
};
use crate::redaction;

/// The suffixes of the keys whose values are secrets, including Kafka's properties.
const SECRETS: [&str; 8] = ["webhook", "password", "passphrase", "secret", "token", "hash_key", "pem", "config"];
/// The keys under which a value that is no secret may span lines: SQL, DDL rules and lists. Anywhere else it is
/// probably a file's contents in place of its path.
const MAY_HOLD_LINES: [&str; 3] = ["tables", "ddl", "brokers"];

pub(super) struct Substitution<'a> {
    directory: &'a Path,
    /// Each string that had a substitution: the result, and the text as it was written.
    changed: Vec<(String, String)>,
    bytes_added: usize,
}

impl<'a> Substitution<'a> {
    pub fn new(directory: &'a Path) -> Self {
        Self { directory, changed: Vec::new(), bytes_added: 0 }
    }

    /// Substitutes in `value` and in everything nested within it. `path` lists the keys that lead to `value`.
    pub fn apply(&mut self, path: &[&str], value: &mut Spanned<DeValue<'_>>) -> Result<(), Mistake> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) => {
                *text = self.text(path, text).map_err(|problem| Mistake::new(span, problem))?.into()
            }
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.apply(path, item))?,
            DeValue::Table(table) => {
                table.iter_mut().try_for_each(|(key, item)| self.apply(&[path, &[key.get_ref()]].concat(), item))?
            }
            _ => {}
        }
        Ok(())
    }

    /// Puts `${VAR}` back where a deserializer's message quotes a substituted value. This also covers values that are
    /// too short or too common for [`redaction`].
    pub fn undo(&self, message: &str) -> String {
        let changes = self.changed.iter().flat_map(|change| ['`', '"'].map(|quote| (change, quote)));
        changes.fold(message.to_owned(), |message, ((now, written), quote)| {
            message.replace(&format!("{quote}{now}{quote}"), &format!("{quote}{written}{quote}"))
        })
    }

    /// Turns `token = "${file:PATH}"` into `token_file = "PATH"`, so that a renewed token is read.
    pub fn prefer_token_file(&self, token: &mut Option<Secret>, token_file: &mut Option<PathBuf>) {
        let value = token.as_ref().filter(|_| token_file.is_none()).map(|token| token.expose().trim());
        let written = self.changed.iter().filter(|(now, _)| Some(now.as_str()) == value);
        let mut paths = written.filter_map(|(_, written)| written.strip_prefix("${file:")?.strip_suffix('}'));
        // A pipe can be read only once, so a token that came from one stays fixed.
        if let Some(path) = paths.find(|path| self.directory.join(path).is_file()) {
            (*token, *token_file) = (None, Some(path.into()));
        }
    }

    fn text(&mut self, path: &[&str], written: &str) -> Result<String, String> {
        let is_secret = path.last().is_some_and(|key| SECRETS.iter().any(|ending| key.ends_with(ending)));
        let hide = |value: &str, label: &str| {
            // A secret that is a short word is not redacted. Tailrace never prints it as a secret, and its label in
            // place of that word in an unrelated message would give it away.
            let is_common = is_secret && value.len() < 8 && value.chars().all(char::is_alphabetic);
            if !is_common && !is_ordinary(value.trim()) {
                redaction::hide(value, label);
            }
        };
        let (mut text, mut rest) = (String::new(), written);
        while let Some((before, opened)) = rest.split_once("${") {
            text += before;
            rest = opened;
            if before.ends_with('$') {
                text.push('{');
                continue;
            }
            let closed = opened.split_once('}').filter(|(name, _)| !name.contains('\n'));
            let (name, after) = closed.ok_or("`${` is never closed. For the two characters themselves, write `$${`")?;
            let value = self.look_up(name)?;
            hide(&value, &format!("${{{name}}}"));
            text += &value;
            rest = after;
        }
        text += rest;

        if text == written {
            [is_secret.then_some(written), login_in_url(written)]
                .into_iter()
                .flatten()
                .for_each(|it| hide(it, "<secret>"));
        } else {
            self.changed.push((text.trim().to_owned(), written.to_owned()));
        }
        if text.trim().contains('\n') && !is_secret && !path.iter().any(|key| MAY_HOLD_LINES.contains(key)) {
            let names_a_file = path.last().is_some_and(|key| key.ends_with("file") || key.ends_with("location"));
            let wanted = if names_a_file { "Give the path of the file, and not its contents" } else { "It takes one" };
            return Err(format!("the value has several lines. {wanted}"));
        }
        redaction::hide_later_lines(written);
        Ok(text)
    }

    fn look_up(&mut self, name: &str) -> Result<String, String> {
        let value = match name.strip_prefix("file:") {
            Some(path) => files::read_text(&self.directory.join(path))
                .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                .map_err(|cause| format!("cannot read {path}: {cause}"))?,
            None => std::env::var(name).map_err(|cause| match cause {
                VarError::NotPresent => format!("the environment variable {name} is not set"),
                VarError::NotUnicode(_) => format!("the environment variable {name} is not UTF-8"),
            })?,
        };
        self.bytes_added += value.len();
        match self.bytes_added > MAX_BYTES / 4 {
            true => Err("the substituted values are larger than 4 MiB in all, which is their limit".to_owned()),
            false => Ok(value),
        }
    }
}

/// Whether a value is a small number, or a word that occurs in the file's JSON Schema, such as `snapshot`. Redacting
/// those would garble unrelated messages.
fn is_ordinary(value: &str) -> bool {
    static VOCABULARY: LazyLock<String> = LazyLock::new(|| json_schema().as_value().to_string());
    let in_word = |c: char| c.is_ascii_alphabetic() || c == '_';
    value.len() <= 6 && value.chars().all(|c| c.is_ascii_digit())
        || value.chars().all(in_word) && VOCABULARY.split(|c| !in_word(c)).any(|word| word.eq_ignore_ascii_case(value))
}

/// The part of a URL that may be secret: the password before the host, or else the query string, which may hold a
/// token.
fn login_in_url(text: &str) -> Option<&str> {
    let (_, address) = text.split_once("://")?;
    let password =
        address.rsplit_once('@').map(|(login, _)| login.split_once(':').map_or(login, |(_, password)| password));
    password.or(address.split_once('?').map(|(_, query)| query))
}
