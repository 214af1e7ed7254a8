//! Builds the profile of a pipeline file, by which processes find out whether they would treat a table alike.
//!
//! A profile is written to the commands topic. So it gives the file's table patterns as they are, but settings and
//! column names only as hashes.

use ring::hmac;

use crate::{
    config::{Pipeline, TableOptions},
    model::{
        Result,
        binding::{SOURCE, sink_service},
        cursor::Mode,
        hash::stable_hash,
        sharding::{Entry, Profile, Withholding},
    },
};

pub fn source_profile(pipeline: &Pipeline) -> Result<Profile> {
    let source = pipeline.source()?;
    let hash_key = source
        .hash_key
        .as_ref()
        .map(|key| hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.expose().as_bytes()), b"profile")));
    let settings = (
        (
            &source.user,
            hash_key,
            &source.time_zone,
            source.time_precision,
            source.manage_capture_instances,
            &source.ddl,
        ),
        (pipeline.registry_url(), pipeline.kafka.max_event_bytes()),
    );
    let entries =
        pipeline.tables.entries().zip(pipeline.tables.exclusions()).map(|((name, options), (_, exclude))| Entry {
            name: name.clone(),
            exclude,
            takes_views: options.named_exactly || matches!(options.mode(), Some(Mode::Watermark | Mode::FullRefresh)),
            withholding: withholding(&options),
            settings: options_hash(options),
        });
    // A process must read every database of the tables that it has, so those with other `databases` share none.
    let servers = source.by_server().into_iter().filter(|_| source.has_many_databases());
    let databases: String = servers.map(|it| format!("{:?}", (it.databases, it.prefix))).collect();
    let debezium = pipeline.debezium.as_ref().map(|section| format!("{section:?}")).unwrap_or_default();
    Ok(Profile {
        service: SOURCE.to_owned(),
        settings: stable_hash(&format!("{settings:?}{databases}{debezium}")),
        entries: entries.collect(),
    })
}

pub fn sink_profile(pipeline: &Pipeline) -> Result<Profile> {
    let sink = pipeline.sink()?;
    let entry = |name, settings, exclude| Entry {
        name,
        settings,
        takes_views: false,
        withholding: Withholding::default(),
        exclude,
    };
    let everything = pipeline.tables.is_empty().then(|| entry("*".parse().expect("a pattern"), None, None));
    let written = pipeline.tables.entries().zip(pipeline.tables.exclusions());
    let written = written.map(|((name, options), (_, exclude))| entry(name.clone(), options_hash(options), exclude));
    let entries = everything.into_iter().chain(written).collect();
    let settings = stable_hash(&format!("{:?}", (&sink.target, &sink.ddl, pipeline.registry_url())));
    Ok(Profile { service: sink_service(&sink.name), settings, entries })
}

/// Hashes a table's options, or returns `None` if they are all defaults.
///
/// The hash is of the `Debug` text, so that a new option cannot be forgotten. If two releases format that text
/// differently, the only effect is that their processes share fewer tables.
fn options_hash(mut options: TableOptions) -> Option<u32> {
    options.named_exactly = false;
    // A table that uses none of the newer keys has the hash that it has in a release without them.
    let text = |options: &TableOptions| {
        let unused = [", group: None", ", add_columns: {}", ", rename: {}"];
        unused.iter().fold(format!("{options:?}"), |text, key| text.replace(key, ""))
    };
    (text(&options) != text(&TableOptions::default())).then(|| stable_hash(&text(&options)))
}

fn withholding(options: &TableOptions) -> Withholding {
    let hashes = |names: &Vec<String>| names.iter().map(|name| stable_hash(&name.to_lowercase())).collect();
    Withholding {
        excluded: hashes(&options.exclude_columns),
        hashed: hashes(&options.hash_columns),
        only: options.columns.as_ref().map(hashes),
        query: options.query.as_deref().map(stable_hash),
        has_filter: options.filter.is_some(),
    }
}
