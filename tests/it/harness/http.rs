//! Plain HTTP, for the registry and the product's own endpoints.

use std::{net::TcpListener, sync::LazyLock};

use super::{block_on, wait_until, waiting::DEADLINE};

/// The status and the body, or `None` if nothing answers.
pub fn get(url: &str) -> Option<(u16, String)> {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(DEADLINE).build().unwrap()
    });
    block_on(async {
        let reply = CLIENT.get(url).send().await.ok()?;
        Some((reply.status().as_u16(), reply.text().await.ok()?))
    })
}

/// Waits until the metrics at `url` show this many of a table's events at the `source` or the `sink`.
#[track_caller]
pub fn wait_for_count(url: &str, end: &str, table: &str, events: usize) {
    let line = format!("tailrace_{end}_events_total{{table=\"{table}\"}} {events}");
    wait_until(&line, || get(&format!("{url}/metrics")).is_some_and(|(_, text)| text.lines().any(|it| it == line)));
}

/// Serves on loopback until the tests end, and returns the URL.
pub fn serve(router: axum::Router) -> String {
    block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        url
    })
}

/// A loopback port on which nothing listens now.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
