//! The HTTP middleware for every request to the registry. It chooses one of the configured servers, adds the login, and
//! obeys `Retry-After`.
//!
//! `schema_registry_converter` can fail over between URLs too, but it does so after any error, and reports only the
//! last one. One server's "incompatible schema" would then be hidden by another's outage.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Extensions, StatusCode};
use registry_reqwest::{Request, Response, Url};
use registry_reqwest_middleware::{Middleware, Next};
use tokio::{sync::Semaphore, time::Instant};

use super::{failure::Failure, login::Login, tls};
use crate::{
    config, metrics,
    model::{Kind, Result},
};

/// A placeholder address for the library. The middleware replaces it with the URL of a server.
pub const ANY_SERVER: &str = "http://registry.invalid";
/// Every table calls the registry as it starts, and there may be thousands of tables.
pub const MOST_IN_FLIGHT: usize = 8;
/// The middleware waits out `Retry-After` silently, up to this many times and up to the duration below. Beyond that it
/// returns an error, so that the caller can log why it is waiting.
const MOST_PAUSES: usize = 5;
const LONGEST_SILENT_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Transport(Arc<Servers>);

struct Servers {
    urls: Vec<String>,
    login: Login,
    /// The index of the server that answered last. It is tried first.
    preferred: AtomicUsize,
    has_authenticated: AtomicBool,
    /// The time until which `Retry-After` forbids requests, and the reply that said so.
    paused: Mutex<Option<(Instant, Failure)>>,
    in_flight: Semaphore,
}

impl Transport {
    pub fn new(config: &config::Registry) -> Result<Transport> {
        Ok(Transport(Arc::new(Servers {
            urls: config.urls().map(str::to_owned).collect(),
            login: Login::new(config)?,
            preferred: AtomicUsize::default(),
            has_authenticated: AtomicBool::default(),
            paused: Mutex::default(),
            in_flight: Semaphore::new(MOST_IN_FLIGHT),
        })))
    }
}

#[async_trait::async_trait]
impl Middleware for Transport {
    async fn handle(
        &self,
        request: Request,
        _: &mut Extensions,
        next: Next<'_>,
    ) -> registry_reqwest_middleware::Result<Response> {
        let servers = &self.0;
        let _turn = servers.in_flight.acquire().await;
        let reply = servers.send_with_retries(&request, &next).await;
        servers.has_authenticated.fetch_or(reply.is_ok(), Relaxed);
        reply.map_err(|mut failure| {
            // Once the login has worked, a 401 more likely means that its token was renewed late, so it is retried.
            if servers.has_authenticated.load(Relaxed)
                && matches!(failure.status, None | Some(StatusCode::UNAUTHORIZED))
            {
                failure.error.kind = Kind::Retry;
            }
            registry_reqwest_middleware::Error::middleware(failure)
        })
    }
}

impl Servers {
    async fn send_with_retries(&self, request: &Request, next: &Next<'_>) -> Result<Response, Failure> {
        for _ in 0..MOST_PAUSES {
            self.wait_out_pause().await?;
            match self.send_with_failover(request, next).await {
                Err(failure) if failure.pause.is_some() => metrics::RETRIES.add(1),
                reply => return reply,
            }
        }
        self.wait_out_pause().await?;
        self.send_with_failover(request, next).await
    }

    async fn wait_out_pause(&self) -> Result<(), Failure> {
        loop {
            let paused = self.paused.lock().expect("no panic while the pause is locked").clone();
            let Some((until, mut failure)) = paused.filter(|(until, _)| *until > Instant::now()) else { return Ok(()) };
            let left = until - Instant::now();
            if left > LONGEST_SILENT_PAUSE {
                failure.error.message += &format!(". It asks not to be called for another {} s", left.as_secs());
                return Err(failure);
            }
            tokio::time::sleep_until(until).await;
        }
    }

    /// Tries each server in turn, until one gives an answer that another would give too: a result, a refusal or a rate
    /// limit.
    async fn send_with_failover(&self, request: &Request, next: &Next<'_>) -> Result<Response, Failure> {
        let (first, mut failures) = (self.preferred.load(Relaxed), Vec::new());
        for index in (first..self.urls.len()).chain(0..first) {
            match self.send_authenticated(&self.urls[index], request, next).await {
                Err(failure) if failure.is(StatusCode::TOO_MANY_REQUESTS) => {
                    failures = vec![failure];
                    break;
                }
                Err(failure) if failure.status.is_none_or(|it| it.is_server_error() || it.as_u16() == 408) => {
                    failures.push(failure)
                }
                reply => {
                    self.preferred.store(index, Relaxed);
                    return reply;
                }
            }
        }
        let mut messages: Vec<_> = failures.iter().map(|failure| failure.error.message.clone()).collect();
        messages.dedup();
        // Report the mildest failure, so that the request is retried as long as any server may recover.
        let mildest = failures.into_iter().max_by_key(|failure| (failure.error.kind == Kind::Retry, failure.pause));
        let mut failure = mildest.expect("there is a URL");
        failure.error.message = messages.join("; ");
        if let Some(until) = failure.pause.map(|pause| Instant::now() + pause) {
            let mut paused = self.paused.lock().expect("no panic while the pause is locked");
            *paused = paused.take().filter(|(known, _)| *known > until).or(Some((until, failure.clone())));
        }
        Err(failure)
    }

    async fn send_authenticated(&self, url: &str, request: &Request, next: &Next<'_>) -> Result<Response, Failure> {
        let token = self.login.token().await?;
        let reply = self.send(url, token.as_deref(), request, next).await;
        if reply.as_ref().is_err_and(|failure| failure.is(StatusCode::UNAUTHORIZED))
            && let Some(renewed) = self.login.renew(token.as_deref()).await?
        {
            return self.send(url, Some(&renewed), request, next).await;
        }
        reply
    }

    async fn send(
        &self,
        url: &str,
        token: Option<&str>,
        request: &Request,
        next: &Next<'_>,
    ) -> Result<Response, Failure> {
        let mut request = request.try_clone().expect("request bodies are in memory");
        let address = request.url().as_str().replacen(ANY_SERVER, url, 1);
        *request.url_mut() = Url::parse(&address).map_err(|cause| tls::unusable(&cause))?;
        request.headers_mut().extend(self.login.headers(token)?);
        let reply = next.clone().run(request, &mut Extensions::new()).await;
        let reply = reply.map_err(|error| Failure::of_middleware(url, &error))?;
        let (status, headers) = (reply.status(), reply.headers().clone());
        // The body is read here, so that a reply that is cut short counts as an outage of this server.
        let body = reply.bytes().await.map_err(|error| Failure::unanswered(url, &error))?;
        match status.is_success() {
            true => Ok(http::Response::new(body).into()),
            false => Err(Failure::refused(url, status, &headers, &body)),
        }
    }
}
