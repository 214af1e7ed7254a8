//! `tailrace init`: inspects a database and writes a first pipeline file for it.

mod connection;
mod entries;
mod sink;
mod toml_keys;

use std::{collections::BTreeSet, fs::OpenOptions, io::Write, path::Path};

pub use self::connection::Connection;
use self::toml_keys::{line, lines};
use crate::{
    config::{Pipeline, Source},
    model::{Error, Result, tenant::ALL_DATABASES},
    sqlserver::{Server, catalog, instance::Instance},
};

pub struct Request {
    pub connection: Connection,
    pub name: Option<String>,
    pub brokers: String,
    pub registry: String,
    pub overwrite: bool,
}

/// Returns what to tell the user.
pub async fn init(path: &Path, request: Request) -> Result<String> {
    if path.exists() && !request.overwrite {
        return Err(Error::usage(format!(
            "{} exists. Name another file with -c, or replace it with --force",
            path.display()
        )));
    }
    let login = request.connection.resolve()?;
    let (server, sample) = match login.source.has_many_databases() {
        true => first_of_many(&login.source).await.map(|(server, note)| (server, Some(note)))?,
        false => (Server::new(&login.source)?, None),
    };
    let database = catalog::database(&server).await?;
    let tables = entries::choose(&server, &database).await?;

    let stem = login.source.databases.0.first().map_or(&*database.name, |it| it.trim_matches(['*', '?', '_', '-']));
    let stem = if stem.is_empty() { ALL_DATABASES } else { stem };
    let legal = stem.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let name = request.name.unwrap_or_else(|| legal.chars().take(64).collect());
    let text = format!(
        r#"# `tailrace check` says what is still missing, and `tailrace schema` describes every key.
{}
[source]
{}{}
{}
[kafka]
{}
[registry]
{}
{}"#,
        line("name", &name.into()),
        lines(&login.keys),
        login.secret.map(|(key, variable)| format!("{key} = \"${{{variable}}}\"\n")).unwrap_or_default(),
        tables.text,
        line("brokers", &request.brokers.into()),
        line("url", &request.registry.into()),
        sink::sections(tables.tables),
    );
    // The name, the brokers and the registry's URL are unchecked input, so parse the file before writing it.
    toml::from_str::<Pipeline>(&text).map_err(|error| Error::usage(error.message()))?;
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).create_new(!request.overwrite);
    let written = options.open(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|cause| Error::process(format!("cannot write {}: {cause}", path.display())))?;
    Ok(format!(
        "Wrote {}: {}.\n{}{}Review it, then run `tailrace check`.",
        path.display(),
        tables.summary,
        sample.unwrap_or_default(),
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
