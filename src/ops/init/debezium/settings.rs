//! A connector's settings that have not been carried over yet. A report never shows a value, which may be a secret.

use std::collections::BTreeMap;

use serde_json::Value as Json;

/// Settings that begin like this only tune the connector, or concern state that Tailrace does not have.
const WITHOUT_EFFECT: [&str; 17] = [
    "tasks.max",
    "schema.history.",
    "max.batch.size",
    "max.queue.size",
    "max.iteration.transactions",
    "poll.interval.ms",
    "data.query.mode",
    "streaming.fetch.size",
    "query.fetch.size",
    "snapshot.fetch.size",
    "snapshot.max.threads",
    "snapshot.isolation.mode",
    "snapshot.lock",
    "statistics.metrics.enabled",
    "errors.",
    "driver.packetSize",
    "driver.trustStore",
];

pub struct Settings {
    left: BTreeMap<String, String>,
    remarks: Vec<String>,
}

impl Settings {
    pub fn new(config: &Json) -> Settings {
        let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
        let all = config.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        Settings { left: all.map(|(name, value)| (name.clone(), text(value))).collect(), remarks: Vec::new() }
    }

    /// Takes a setting whose value `convert` accepts. Any other stays, to be named. So does one that a config provider
    /// fills in, since only Kafka Connect can read that.
    pub fn take_as<T>(&mut self, name: &str, convert: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let converted = convert(self.left.get(name).filter(|value| !value.contains("${"))?)?;
        self.left.remove(name);
        Some(converted)
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.take_as(name, |value| Some(value.to_owned())).filter(|value| !value.is_empty())
    }

    pub fn discard(&mut self, name: &str) {
        self.left.remove(name);
    }

    pub fn take_flag(&mut self, name: &str) -> Option<bool> {
        self.take_as(name, |value| value.to_lowercase().parse().ok())
    }

    /// The items between commas. A backslash before a comma makes it part of an item.
    pub fn take_list(&mut self, name: &str) -> Vec<String> {
        let text = self.take(name).unwrap_or_default().replace("\\,", "\0");
        text.split(',').map(|item| item.trim().replace('\0', ",")).filter(|item| !item.is_empty()).collect()
    }

    pub fn names_from(&self, start: &str) -> Vec<String> {
        self.left.keys().filter(|name| name.starts_with(start)).cloned().collect()
    }

    pub fn remark(&mut self, remark: impl Into<String>) {
        self.remarks.push(remark.into());
    }

    pub fn report(self) -> Vec<String> {
        let is_harmless = |name: &String| WITHOUT_EFFECT.iter().any(|start| name.starts_with(start));
        let (harmless, other): (Vec<String>, Vec<String>) = self.left.into_keys().partition(is_harmless);
        let list =
            |title: &str, names: Vec<String>| (!names.is_empty()).then(|| format!("{title}: {}", names.join(", ")));
        let lists = [list("Not carried over, so check what depends on them", other), list("Not needed", harmless)];
        lists
            .into_iter()
            .flatten()
            .chain(self.remarks)
            .map(|line| format!("{}.", line.replace(char::is_control, " ")))
            .collect()
    }
}
