//! Plain HTTP, for the registry and the product's own endpoints.

use std::{net::TcpListener, sync::LazyLock};

use super::{block_on, waiting::DEADLINE};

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

/// A loopback port on which nothing listens now.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
