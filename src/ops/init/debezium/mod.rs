//! `tailrace init --from-debezium`: converts a connector's configuration.
//!
//! Each part of the conversion takes the settings that it can carry over. All that are left are named to the user.

mod section;
mod settings;
mod tables;

use std::path::Path;

use serde_json::Value as Json;
use toml::Value;

use self::settings::Settings;
use super::{Connection, entries::Entries, toml_keys::line};
use crate::{
    config::read_text,
    kafka::connect,
    model::{Error, Result},
    sqlserver::Server,
};

/// The driver's properties that have a counterpart under `[source]`.
const DRIVER_PROPERTIES: [&str; 15] = [
    "encrypt",
    "trustServerCertificate",
    "trustStore",
    "serverCertificate",
    "hostNameInCertificate",
    "applicationIntent",
    "instanceName",
    "authentication",
    "authenticationScheme",
    "integratedSecurity",
    "domain",
    "realm",
    "serverSpn",
    "user",
    "password",
];

pub struct Connector {
    settings: Settings,
    pub topic_prefix: String,
    /// As Kafka Connect's `offsets` resource has them.
    offsets: Json,
    url: Option<String>,
    is_running: bool,
}

impl Connector {
    /// `place` is a file, or the connector's URL in Kafka Connect.
    pub async fn read(place: &str) -> Result<Connector> {
        let (mut url, mut is_running) = (None, false);
        let (document, offsets) = if place.starts_with("http://") || place.starts_with("https://") {
            let connector = connect::Connector::new(place)?;
            let unknown = || Error::usage(format!("Kafka Connect has no connector at {}", connector.address()));
            let config = connector.get("config").await?.ok_or_else(unknown)?;
            // The state is read first, so that the offsets of a connector that has stopped are its last.
            (url, is_running) = ((!connector.has_login()).then(|| connector.address()), connector.is_running().await?);
            (config, connector.get("offsets").await?.unwrap_or_default()["offsets"].take())
        } else {
            let unreadable =
                |cause: String| Error::usage(format!("cannot read {place} as a connector's JSON: {cause}"));
            let text = read_text(Path::new(place)).map_err(|cause| unreadable(cause.to_string()))?;
            let document: Json = serde_json::from_str(&text).map_err(|cause| unreadable(cause.to_string()))?;
            let offsets = document["offsets"].clone();
            (document, offsets)
        };
        let mut settings = Settings::new(document.get("config").unwrap_or(&document));
        if !settings.take("connector.class").is_some_and(|class| class.ends_with("SqlServerConnector")) {
            return Err(Error::usage(
                "this is not the configuration of Debezium's SQL Server connector: `connector.class` \
                 is missing, or names another",
            ));
        }
        let topic_prefix = settings.take("topic.prefix").ok_or_else(|| {
            Error::usage(
                "the connector has no `topic.prefix`. Before Debezium 2.0 topics had other names, which \
                 Tailrace does not write",
            )
        })?;
        settings.take("name");
        Ok(Connector { settings, topic_prefix, offsets, url, is_running })
    }

    /// Fills in what the command's flags leave open.
    pub fn complete(&mut self, connection: &mut Connection) {
        let own = [("hostname", "servername"), ("port", "portnumber"), ("instance", "instancename")];
        for (setting, property) in own.into_iter().chain(DRIVER_PROPERTIES.map(|name| (name, name))) {
            let given = ["database", "driver"].map(|prefix| self.settings.take(&format!("{prefix}.{setting}")));
            let Some(value) = given.into_iter().flatten().last() else { continue };
            if property == "encrypt" && value.eq_ignore_ascii_case("false") {
                self.settings.remark("The connector's connection is not encrypted. Tailrace's always is");
            }
            connection.properties.insert(property.to_lowercase(), value);
        }
        // One that a config provider fills in is replaced by MSSQL_PASSWORD.
        self.settings.discard("database.password");
        let names = self.settings.take_list("database.names");
        if connection.databases.is_empty() {
            connection.databases = names;
        }
    }

    pub fn brokers(&mut self) -> Option<String> {
        self.settings.take("schema.history.internal.kafka.bootstrap.servers")
    }

    pub fn registry(&mut self) -> Option<String> {
        let [of_keys, of_values] =
            ["key", "value"].map(|it| self.settings.take(&format!("{it}.converter.schema.registry.url")));
        // A URL with a password is not written to the file.
        of_values.or(of_keys).filter(|url| !url.contains('@'))
    }

    /// Further lines for `[kafka]`.
    pub fn kafka_keys(&mut self) -> String {
        let keys = [("partitions", "partitions"), ("replication.factor", "replication_factor")];
        let line = |(setting, key): (&str, &str)| {
            let count: i64 = self.settings.take(&format!("topic.creation.default.{setting}"))?.parse().ok()?;
            // -1 asks for the brokers' default.
            (count > 0).then(|| line(key, &count.into()))
        };
        keys.into_iter().filter_map(line).collect()
    }

    pub async fn tables(&mut self, server: &Server) -> Result<Entries> {
        tables::choose(server, &mut self.settings).await
    }

    /// Call this last. Returns `[debezium]`, and what the user must know, in lines.
    pub fn finish(mut self, database: Option<&str>) -> (String, Vec<String>) {
        let (mut keys, flatten) = section::convert(&mut self.settings);
        keys.insert(0, ("topic_prefix", self.topic_prefix.as_str().into()));
        // Flattened records do not show what a running connector has written since its offset was read.
        let is_usable = !self.is_running || flatten.is_empty();
        let offset = database.and_then(|database| self.offset(database)).filter(|_| is_usable);
        self.settings.remark(match (&offset, flatten.is_empty(), self.is_running) {
            (None, false, _) => {
                "Flattened records do not say how far the connector has come. Stop it, and run this command again with \
                 its URL in Kafka Connect, so that the file has its offset"
            }
            (Some(_), _, false) => "Tailrace will go on from the connector's position. Leave the connector stopped",
            _ => "Stop the connector before you start Tailrace, which then goes on from the last records in its topics",
        });
        keys.extend(offset.map(|offset| ("offset", offset)));
        keys.extend(self.url.map(|url| ("connector_url", url.into())));
        let report = self.settings.report();
        let comments: String = report.iter().map(|remark| format!("# {remark}\n")).collect();
        let hint = "# own_events = false  # Leaves out Tailrace's own topics, if there is to be no sink.";
        (format!("{comments}[debezium]\n{}{hint}\n\n{flatten}", super::toml_keys::lines(&keys)), report)
    }

    /// `None` if the connector has stored none, or has not finished its snapshot.
    fn offset(&self, database: &str) -> Option<Value> {
        let is_own =
            |it: &&Json| it["partition"]["database"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(database));
        let stored = &self.offsets.as_array()?.iter().find(is_own)?["offset"];
        if stored["snapshot_completed"] == false {
            return None;
        }
        let lsn = |name: &str| Some((name.to_owned(), stored[name].as_str().filter(|lsn| *lsn != "NULL")?.into()));
        let serial = stored["event_serial_no"].as_i64().map(|number| ("event_serial_no".to_owned(), number.into()));
        Some(Value::Table([lsn("commit_lsn")?].into_iter().chain(lsn("change_lsn")).chain(serial).collect()))
    }
}
