//! `tailrace init`: inspects a database and writes a first pipeline file for it.

mod connection;
mod debezium;
mod entries;
mod sink;
mod toml_keys;

use std::{collections::BTreeSet, fs::OpenOptions, io::Write, path::Path};

pub use self::connection::Connection;
use self::{
    debezium::Connector,
    toml_keys::{line, lines},
};
use crate::{
    config::{Pipeline, Source},
    model::{Error, Result, cursor::Mode, tenant::ALL_DATABASES},
    sqlserver::{Server, catalog, instance::Instance},
};

pub struct Request {
    pub connection: Connection,
    pub name: Option<String>,
    /// A connector's JSON file, or its URL in Kafka Connect.
    pub from_debezium: Option<String>,
    /// The mode for every table that can have it.
    pub mode: Option<Mode>,
    pub brokers: Option<String>,
    pub registry: Option<String>,
    pub overwrite: bool,
}

/// Returns what to tell the user.
pub async fn init(path: &Path, mut request: Request) -> Result<String> {
    if path.exists() && !request.overwrite {
        return Err(Error::usage(format!(
            "{} exists. Name another file with -c, or replace it with --force",
            path.display()
        )));
    }
    let mut connector = None;
    if let Some(place) = &request.from_debezium {
        let connector = connector.insert(Connector::read(place).await?);
        connector.complete(&mut request.connection);
        (request.brokers, request.registry) =
            (request.brokers.or(connector.brokers()), request.registry.or(connector.registry()));
    }
    let login = request.connection.resolve()?;
    let (server, sample) = match login.source.has_many_databases() {
        true => first_of_many(&login.source).await.map(|(server, note)| (server, Some(note)))?,
        false => (Server::new(&login.source)?, None),
    };
    let database = catalog::database(&server).await?;
    let tables = match &mut connector {
        Some(connector) => connector.tables(&server).await?,
        None => entries::choose(&server, &database, request.mode).await?,
    };

    let stem = login.source.databases.0.first().map_or(&*database.name, |it| it.trim_matches(['*', '?', '_', '-']));
    let stem = if stem.is_empty() { ALL_DATABASES } else { stem };
    let legal = stem.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let is_taken = connector.as_ref().is_some_and(|connector| connector.topic_prefix == legal);
    let name = request
        .name
        .unwrap_or_else(|| if is_taken { format!("tailrace-{legal}") } else { legal }.chars().take(64).collect());
    let kafka_keys = connector.as_mut().map(Connector::kafka_keys).unwrap_or_default();
    let only_database = (!login.source.has_many_databases()).then_some(database.name.as_str());
    let (debezium, remarks) = connector.map(|connector| connector.finish(only_database)).unwrap_or_default();
    let text = format!(
        r#"# `tailrace check` says what is still missing, and `tailrace schema` describes every key.
{}
[source]
{}{}
{}
[kafka]
{}{kafka_keys}
{}{debezium}{}"#,
        line("name", &name.into()),
        lines(&login.keys),
        login.secret.map(|(key, variable)| format!("{key} = \"${{{variable}}}\"\n")).unwrap_or_default(),
        tables.text,
        line("brokers", &request.brokers.unwrap_or("localhost:9092".to_owned()).into()),
        request.registry.map(|url| format!("[registry]\n{}\n", line("url", &url.into()))).unwrap_or_default(),
        sink::sections(tables.tables),
    );
    // The name, the brokers and the registry's URL are unchecked input, so parse the file before writing it.
    toml::from_str::<Pipeline>(&text).map_err(|error| Error::usage(error.message()))?;
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).create_new(!request.overwrite);
    let written = options.open(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|cause| Error::process(format!("cannot write {}: {cause}", path.display())))?;
    Ok(format!(
        "Wrote {}: {}.\n{}{}{}Review it, then run `tailrace check`.",
        path.display(),
        tables.summary,
        sample.unwrap_or_default(),
        remarks.iter().map(|remark| format!("{remark}\n")).collect::<String>(),
        login.secret.map(|(key, variable)| format!("It takes the {key} from {variable}. ")).unwrap_or_default()
    ))
}

/// The first of the `databases` that can be read, whose tables stand for those of all, and a line that says so.
async fn first_of_many(source: &Source) -> Result<(Server, String)> {
    let master = source.by_server().swap_remove(0);
    let instance = Instance::connect(master.clone(), Server::new(&master)?).await?;
    let listed = instance.list(&BTreeSet::new()).await?;
    let Some(first) = listed.iter().min_by_key(|it| it.obstacle.is_some()) else {
        return Err(Error::process(format!(
            "no database matches {}. Correct --database, or see that the login has VIEW ANY DATABASE",
            source.databases
        )));
    };
    let note = format!("Databases that match now: {}. The tables are those of {}.\n", listed.len(), first.name);
    Ok((instance.database(&first.name)?, note))
}
