//! Asks Kafka Connect's REST API about one connector. Nothing here changes it.

use std::time::Duration;

use reqwest::{StatusCode, Url};
use serde_json::Value as Json;

use crate::model::{Error, Result, error::root_cause};

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Connector {
    /// May have a user and a password.
    url: Url,
}

impl Connector {
    /// `url` is that of the connector, such as `http://connect:8083/connectors/shop`.
    pub fn new(url: &str) -> Result<Connector> {
        let base = url.trim_end_matches('/');
        let url = Url::parse(base).ok().filter(|url| url.path().contains("/connectors/")).ok_or_else(|| {
            Error::usage("expected a connector's URL in Kafka Connect, such as http://connect:8083/connectors/NAME")
        })?;
        let path = ["/config", "/status", "/offsets"].iter().find_map(|end| base.strip_suffix(end));
        path.and_then(|path| Connector::new(path).ok()).map_or(Ok(Connector { url }), Ok)
    }

    /// The URL without any user and password.
    pub fn address(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    pub fn has_login(&self) -> bool {
        !self.url.username().is_empty()
    }

    /// `part` is "config", "status" or "offsets". `None` if Connect has no such connector, or no such resource.
    pub async fn get(&self, part: &str) -> Result<Option<Json>> {
        let failed = |cause: &str| Error::process(format!("cannot read {}/{part}: {cause}", self.address()));
        let request = async {
            let client = reqwest::Client::builder().timeout(TIMEOUT).build()?;
            match client.get(format!("{}/{part}", self.url)).send().await? {
                reply if reply.status() == StatusCode::NOT_FOUND => Ok(None),
                reply => reply.error_for_status()?.json().await.map(Some),
            }
        };
        request.await.map_err(|cause: reqwest::Error| failed(&root_cause(&cause.without_url())))
    }

    /// Whether the connector has a task that runs or is about to.
    pub async fn is_running(&self) -> Result<bool> {
        let Some(status) = self.get("status").await? else { return Ok(false) };
        let is_idle = |part: &Json| matches!(part["state"].as_str(), Some("STOPPED" | "PAUSED" | "FAILED"));
        Ok(match status["tasks"].as_array().filter(|tasks| !tasks.is_empty()) {
            Some(tasks) => !tasks.iter().all(is_idle),
            None => !is_idle(&status["connector"]),
        })
    }
}
