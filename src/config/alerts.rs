//! The `[alerts]` section.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

use super::{Secret, scalars};

const MAX_LAG: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Alerts {
    /// A URL that gets a POST of JSON when a problem begins or ends, such as a webhook of Slack or Teams. Best given as
    /// "${VAR}".
    #[serde(deserialize_with = "webhook")]
    pub webhook: Option<Secret>,
    /// More lag than this is a problem. The default is 15 minutes more than `flush_interval`.
    #[serde(deserialize_with = "scalars::optional_duration")]
    max_lag: Option<Duration>,
    /// Less retention left than this is a problem.
    #[serde(deserialize_with = "scalars::duration")]
    pub min_retention: Duration,
}

impl Default for Alerts {
    fn default() -> Alerts {
        Alerts { webhook: None, max_lag: None, min_retention: Duration::from_secs(12 * 3600) }
    }
}

impl Alerts {
    pub fn max_lag(&self, flush_interval: Option<Duration>) -> Duration {
        self.max_lag.unwrap_or(MAX_LAG.saturating_add(flush_interval.unwrap_or_default()))
    }
}

/// Whoever knows a webhook's URL can post to it, so the URL is a secret.
fn webhook<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Secret>, D::Error> {
    let secret = Secret::deserialize(input)?;
    match reqwest::Url::parse(secret.expose()) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(Some(secret)),
        _ => Err(D::Error::custom("expected a URL that starts with https:// or http://")),
    }
}
