//! Loads the pipeline file: parses it, substitutes variables, deserializes it, resolves its paths, and checks the rules
//! that span several keys.

use std::{io::ErrorKind, path::Path};

use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    DirectConfig, ExtraSection, Pipeline, Sink, Source,
    document::{Document, with_advice},
    files, hook, kerberos, sides,
    sink::default_sink_name,
    substitution::Substitution,
};
use crate::model::{Error, Result};

/// What a command connects to. A section that it does not need is dropped if its variables cannot be
/// resolved, since this machine may lack those secrets.
#[derive(Clone, Copy)]
pub struct Needs {
    pub source: bool,
    pub sink: bool,
    pub webhook: bool,
}

pub fn load(path: &Path, needs: Needs) -> Result<Pipeline> {
    let document = Document { path, text: &read(path)? };
    let root = document.parse()?;
    resolve(&document, root, needs)
}

/// Loads a file for a command that contacts only the source, and so needs no section but `[source]`. Without
/// `[[tables]]`, all tables are selected.
pub fn load_source_alone(path: &Path) -> Result<Pipeline> {
    const DEFAULTS: &str = "name = 'tailrace'\nkafka.brokers = 'unused'\ntables = [{ name = '*' }]";
    let document = Document { path, text: &read(path)? };
    let mut root = document.parse()?;
    for (key, value) in DeTable::parse(DEFAULTS).expect("the defaults are TOML").into_inner() {
        root.get_mut().entry(key).or_insert(value);
    }
    resolve(&document, root, Needs { source: true, sink: false, webhook: false })
}

fn resolve(document: &Document<'_>, mut root: Spanned<DeTable<'_>>, needs: Needs) -> Result<Pipeline> {
    let (mut substitution, mut unusable) = (Substitution::new(document.directory()), Vec::new());
    let sink_name = sink_name(root.get_ref(), document.directory());
    if let Some(DeValue::Table(alerts)) =
        root.get_mut().get_mut("alerts").map(Spanned::get_mut).filter(|_| !needs.webhook)
    {
        alerts.remove("webhook");
    }
    for (key, value) in root.get_mut().iter_mut() {
        match (substitution.apply(&[key.get_ref()], value), key.get_ref().as_ref()) {
            (Err(_), "source") if !needs.source => unusable.push("source"),
            (Err(_), "sink") if !needs.sink => unusable.push("sink"),
            (Err(_), "debezium") if !needs.source => unusable.push("debezium"),
            (Err(_), "functions") => unusable.push("functions"),
            (outcome, _) => outcome.map_err(|mistake| document.locate(mistake))?,
        }
    }
    // A command that needs only Kafka uses none of a table's keys, so misplaced ones do it no harm.
    let sides = if needs.source || needs.sink { sides::check(root.get_ref()) } else { Ok(()) };
    let checked = sides.and_then(|()| hook::check(root.get_ref()));
    let dropped_sink = sink_name.filter(|_| unusable.contains(&"sink"));
    unusable.into_iter().for_each(|section| _ = root.get_mut().remove(section));
    let source_span = root.get_ref().get("source").map(Spanned::span);
    let mut pipeline = Pipeline { dropped_sink, ..deserialize(document, root, &substitution)? };
    checked.map_err(|mistake| document.locate(mistake))?;

    if let Some(source) = &mut pipeline.source {
        source.database_mistake().map_or(Ok(()), |problem| Err(document.mistake(source_span, problem)))?;
        substitution.prefer_token_file(&mut source.token, &mut source.token_file);
    }
    if let Some(server) = pipeline.sink.as_mut().and_then(|sink| sink.sqlserver.as_mut()) {
        substitution.prefer_token_file(&mut server.token, &mut server.token_file);
    }
    if let Some(account) = pipeline.sink.as_mut().and_then(|sink| sink.snowflake.as_mut()) {
        substitution.prefer_token_file(&mut account.token, &mut account.token_file);
        account.oauth.iter_mut().for_each(|client| client.resolve_paths(document.directory()));
    }
    resolve_paths(document.directory(), pipeline.source.as_mut(), pipeline.sink.as_mut());
    if let Some(registry) = &mut pipeline.registry {
        substitution.prefer_token_file(&mut registry.token, &mut registry.token_file);
        registry.resolve_paths(document.directory());
    }
    pipeline.kafka.resolve(document.directory()).map_err(|problem| document.mistake(None, &problem))?;
    if needs.source && pipeline.source.is_some() && pipeline.tables.is_empty() {
        return Err(document
            .mistake(None, "no table is named. Add [[tables]] with a name such as \"dbo.Orders\" or \"Sales.*\""));
    }
    let has_hash_key = pipeline
        .source
        .as_ref()
        .is_none_or(|source| source.hash_key.as_ref().is_some_and(|key| !key.expose().is_empty()));
    let mistake = pipeline.tables.mistake(has_hash_key).or_else(|| pipeline.sharing_mistake());
    let mistake = mistake.or_else(|| pipeline.debezium.as_ref()?.mistake(&pipeline));
    match mistake.or_else(|| pipeline.registry.as_ref()?.mistake().map(str::to_owned)) {
        Some(problem) => Err(document.mistake(None, &problem)),
        None => Ok(pipeline),
    }
}

/// Loads only `[source]` and the `extra` section, for a query that bypasses Kafka.
pub fn load_direct(path: &Path, extra: ExtraSection) -> Result<DirectConfig> {
    let document = Document { path, text: &read(path)? };
    let mut root = document.parse()?;
    let sections = std::mem::take(root.get_mut()).into_iter();
    *root.get_mut() = sections.filter(|(key, _)| extra.reads(key.get_ref())).collect();
    if let Some(DeValue::Table(source)) = root.get_mut().get_mut("source").map(Spanned::get_mut) {
        extra.unused_secrets().iter().for_each(|key| _ = source.remove(*key));
    }
    let mut substitution = Substitution::new(document.directory());
    for (key, value) in root.get_mut().iter_mut() {
        substitution.apply(&[key.get_ref()], value).map_err(|mistake| document.locate(mistake))?;
    }
    let mut direct: DirectConfig = deserialize(&document, root, &substitution)?;
    direct.source.database_mistake().map_or(Ok(()), |problem| Err(document.mistake(None, problem)))?;
    if direct.source.has_many_databases() {
        let problem = "a query runs in one database, and [source] has `databases`. Use a file that has `database`";
        return Err(document.mistake(None, problem));
    }
    resolve_paths(document.directory(), Some(&mut direct.source), direct.sink.as_mut());
    Ok(direct)
}

/// Reads the sink's name by itself, whether or not the variables in the rest of `[sink]` can be resolved.
fn sink_name(root: &DeTable<'_>, directory: &Path) -> Option<String> {
    let Some(mut name) = root.get("sink")?.get_ref().as_table()?.get("name").cloned() else {
        return Some(default_sink_name());
    };
    Substitution::new(directory).apply(&["sink", "name"], &mut name).ok()?;
    name.get_ref().as_str().map(|name| name.trim().to_owned())
}

fn read(path: &Path) -> Result<String> {
    files::read_text(path).map_err(|cause| {
        let is_misnamed = matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory);
        let remedy = if is_misnamed { ". Name the pipeline file with -c FILE" } else { "" };
        Error::usage(format!("cannot read {}: {cause}{remedy}", path.display()))
    })
}

fn deserialize<'a, T: Deserialize<'a>>(
    document: &Document<'_>,
    root: Spanned<DeTable<'a>>,
    substitution: &Substitution,
) -> Result<T> {
    T::deserialize(toml::de::Deserializer::from(root))
        .map_err(|error| document.mistake(error.span(), &with_advice(&substitution.undo(error.message()))))
}

/// Makes the relative paths of `[source]` and `[sink]` start at `directory`.
fn resolve_paths(directory: &Path, mut source: Option<&mut Source>, mut sink: Option<&mut Sink>) {
    let target = sink.iter_mut().flat_map(|sink| &mut sink.sqlserver).map(|server| &mut server.ticket_cache);
    for cache in source.iter_mut().map(|source| &mut source.ticket_cache).chain(target) {
        kerberos::resolve_cache_path(cache, directory);
    }
    let source = source
        .into_iter()
        .flat_map(|source| [source.ca_file.as_mut(), source.token_file.as_mut(), source.keytab.as_mut()]);
    let sink = sink.into_iter().flat_map(|Sink { snowflake, sqlserver, .. }| {
        let account = snowflake.iter_mut().flat_map(|it| [it.private_key_file.as_mut(), it.token_file.as_mut()]);
        account.chain(
            sqlserver
                .iter_mut()
                .flat_map(|server| [server.ca_file.as_mut(), server.token_file.as_mut(), server.keytab.as_mut()]),
        )
    });
    for path in source.chain(sink).flatten() {
        *path = directory.join(&path);
    }
}
