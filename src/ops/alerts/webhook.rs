//! Posts alerts as JSON that both Slack and Teams show.
//!
//! Slack reads `text`. A workflow of Teams reads an Adaptive Card in `attachments`. Programs can read `alerts`.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::{
    config::Secret,
    model::{Error, Result, error::root_cause},
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Teams refuses a message of more than 28 KB.
const LINES_SHOWN: usize = 20;
const ALERTS_LISTED: usize = 50;

#[derive(Serialize)]
pub struct Alert {
    pub id: String,
    pub status: Status,
    pub summary: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Firing,
    Resolved,
}

/// Posts as many of the alerts as fit in one message, and returns how many that is.
pub async fn post(url: &Secret, pipeline: &str, alerts: &[Alert]) -> Result<usize> {
    let alerts = &alerts[..alerts.len().min(ALERTS_LISTED)];
    let failed = |cause: reqwest::Error| Error::retry(root_cause(&cause.without_url()));
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT).build();
    let reply =
        client.map_err(failed)?.post(url.expose()).json(&body(pipeline, alerts)).send().await.map_err(failed)?;
    match reply.status() {
        status if status.is_success() => Ok(alerts.len()),
        status => Err(Error::retry(format!("it has answered {status}"))),
    }
}

fn body(pipeline: &str, alerts: &[Alert]) -> Json {
    let line = |alert: &Alert| {
        let label = if alert.status == Status::Firing { "PROBLEM" } else { "Resolved" };
        format!("{label}: {}", alert.summary.replace(char::is_control, " "))
    };
    let mut lines = vec![format!("Tailrace pipeline {pipeline}")];
    lines.extend(alerts.iter().take(LINES_SHOWN).map(line));
    lines.extend(alerts.len().checked_sub(LINES_SHOWN + 1).map(|more| format!("and {} more", more + 1)));
    if alerts.iter().any(|alert| alert.status == Status::Firing) {
        lines.extend(["For the cause and the remedy, run:", "tailrace status"].map(str::to_owned));
    }
    // A table's name must not become a link or a mention. A TextRun has no markup, and Slack's takes these escapes.
    let block = |line: &String| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]});
    let card = json!({"type": "AdaptiveCard", "version": "1.2", "body": Vec::from_iter(lines.iter().map(block))});
    json!({
        "text": lines.join("\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        "mrkdwn": false,
        "type": "message",
        "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}],
        "pipeline": pipeline,
        "alerts": alerts,
    })
}
