//! Deserializers for single values of the pipeline file. Each validates as it reads, so that an error names the line.

use std::{borrow::Cow, fmt, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, de::Error};
use toml::Value;

use crate::model::{Databases, rules::Rule};

/// Text that must reach no log.
#[derive(Clone, JsonSchema)]
pub struct Secret(pub(super) String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // Serde's own message would repeat the value.
        String::deserialize(input).map(Secret).map_err(|_| D::Error::custom("expected text in quotes"))
    }
}

/// The JSON Schema of a list of strings, where one string stands for a list of one.
pub(super) struct Texts;

/// The JSON Schema of a value that is a string or an integer.
pub(super) struct TextOrCount;

impl JsonSchema for Texts {
    fn schema_name() -> Cow<'static, str> {
        "Texts".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({ "type": ["array", "string"], "items": { "type": "string" } })
    }
}

impl JsonSchema for TextOrCount {
    fn schema_name() -> Cow<'static, str> {
        "TextOrCount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({ "type": ["string", "integer"] })
    }
}

/// Reads any value as text, and parses that with `check`. Numbers go this way too, since `${VAR}` always gives text.
fn parse_text<'de, D: Deserializer<'de>, T>(
    input: D,
    check: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    let text = match Value::deserialize(input)? {
        Value::String(text) => text,
        other => other.to_string(),
    };
    check(text.trim()).map_err(D::Error::custom)
}

pub fn name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    parse_text(input, |name| {
        let legal =
            (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        legal
            .then(|| name.to_owned())
            .ok_or("this name becomes part of names in Kafka, so use 1 to 64 letters, digits, `_` and `-`".into())
    })
}

pub fn host<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    parse_text(input, |host| {
        match host.is_empty() || host.contains([',', '\\', '/', ' ', '@', ';', '=']) || host.matches(':').count() == 1 {
            true => Err("give the host name alone, the port as `port`, and a named instance as `instance`".into()),
            false => Ok(host.to_owned()),
        }
    })
}

pub fn port<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u16>, D::Error> {
    within::<D, 1, 65_535>(input).map(|port| Some(port as u16))
}

pub fn within<'de, D: Deserializer<'de>, const LOW: u32, const HIGH: u32>(input: D) -> Result<u32, D::Error> {
    parse_text(input, |text| {
        text.parse()
            .ok()
            .filter(|number| (LOW..=HIGH).contains(number))
            .ok_or(format!("expected a whole number from {LOW} to {HIGH}"))
    })
}

pub fn optional_within<'de, D: Deserializer<'de>, const LOW: u32, const HIGH: u32>(
    input: D,
) -> Result<Option<u32>, D::Error> {
    within::<D, LOW, HIGH>(input).map(Some)
}

pub fn count<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    within::<D, 1, 10_000>(input).map(Some)
}

pub fn rate<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    parse_text(input, |text| {
        text.parse().ok().filter(|rate| *rate >= 0.001).map(Some).ok_or("expected a number of 0.001 or more".into())
    })
}

fn span(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    humantime::parse_duration(text).ok().filter(|span| !span.is_zero() && *span < CENTURY).ok_or_else(|| {
        format!(
            "`{text}` is not a length of time. Write one with its unit, such as \"500ms\", \"60s\", \"5m\" or \"7d\""
        )
    })
}

pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    parse_text(input, span)
}

pub fn optional_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    duration(input).map(Some)
}

/// Reads a length of time, or "forever", as a value for Kafka's `retention.ms`.
pub fn retention<'de, D: Deserializer<'de>>(input: D) -> Result<Option<i64>, D::Error> {
    parse_text(input, |text| match text {
        "forever" | "-1" => Ok(Some(-1)),
        _ => span(text).map(|span| Some(span.as_millis() as i64)),
    })
}

pub fn url<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    parse_text(input, |text| match reqwest::Url::parse(text) {
        _ if text.contains('@') => {
            Err("keep the user and password out of the URL, which is logged. They have keys of their own".into())
        }
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(text.trim_end_matches('/').to_owned()),
        _ => Err("expected a URL that starts with http:// or https://".into()),
    })
}

pub fn optional_url<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    url(input).map(Some)
}

/// A list of texts, or one text for a list of one.
pub fn texts<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let items = match Value::deserialize(input)? {
        Value::Array(items) => items,
        one => vec![one],
    };
    let text = |item: &Value| {
        item.as_str().map(str::to_owned).ok_or_else(|| D::Error::custom("expected text in quotes, or a list of them"))
    };
    items.iter().map(text).collect()
}

pub fn databases<'de, D: Deserializer<'de>>(input: D) -> Result<Databases, D::Error> {
    match texts(input)? {
        names if names.is_empty() || names.iter().any(|name| name.trim().is_empty()) => {
            Err(D::Error::custom("expected names of databases or patterns, such as [\"tenant_*\", \"hq\"]"))
        }
        names => Ok(Databases(names)),
    }
}

pub fn optional_texts<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<String>>, D::Error> {
    texts(input).map(Some)
}

pub fn brokers<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let brokers = texts(input)?.join(",");
    match brokers.trim() {
        "" => Err(D::Error::custom("name at least one broker, as host:port")),
        brokers if brokers.contains('@') => Err(D::Error::custom(
            "keep the user and password out of the brokers, which are logged. They go under [kafka.properties]",
        )),
        brokers => Ok(brokers.to_owned()),
    }
}

pub fn rules<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Rule>, D::Error> {
    texts(input)?.iter().map(|rule| rule.parse().map_err(D::Error::custom)).collect()
}

pub fn source_rules<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Rule>, D::Error> {
    let rules = rules(input)?;
    if rules.iter().any(Rule::needs_target) {
        return Err(D::Error::custom(
            "APPLY, IGNORE and NOSQL concern a target, so they belong under [sink]. The source takes LOG, REPORT, STOP and SUSPEND",
        ));
    }
    Ok(rules)
}
