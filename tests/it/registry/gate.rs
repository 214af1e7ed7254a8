//! A proxy before the stack's registry, for what only a hosted one does: rights, tokens and rate limits.

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use crate::harness::{Fixture, block_on, serve};

pub struct Asked {
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Asked {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn registers(&self) -> bool {
        self.method == Method::POST && self.path.ends_with("/versions")
    }
}

/// Returns its URL. A request goes on to the registry unless `intercept` answers it.
pub fn open(f: &Fixture, intercept: impl Fn(&Asked) -> Option<Response> + Send + Sync + 'static) -> String {
    let (registry, intercept) = (f.stack.registry_url.clone(), Arc::new(intercept));
    let answer = move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
        let asked = Asked { method, path: uri.to_string(), headers, body };
        let (intercepted, url) = (intercept(&asked), format!("{registry}{uri}"));
        async move {
            match intercepted {
                Some(reply) => reply,
                None => send(asked.method, &url, asked.body).await.into_response(),
            }
        }
    };
    serve(Router::new().fallback(answer))
}

/// Has the pipeline reach its registry through a gate.
pub fn install(f: &Fixture, intercept: impl Fn(&Asked) -> Option<Response> + Send + Sync + 'static) {
    f.file.set(&format!("registry.url = '{}'", open(f, intercept)));
}

/// In Confluent's form, whose codes begin with the status.
pub fn refusal(code: u32, message: &str) -> Response {
    let status: StatusCode = code.to_string()[..3].parse().unwrap();
    (status, Json(json!({"error_code": code, "message": message}))).into_response()
}

/// Asks the registry itself, as its administrator would.
#[track_caller]
pub fn administer(f: &Fixture, method: Method, path: &str, body: &Value) {
    let (status, reply) = block_on(send(method, &format!("{}/{path}", f.stack.registry_url), body.to_string()));
    assert_eq!(status, StatusCode::OK, "{path}: {reply}");
}

async fn send(method: Method, url: &str, body: String) -> (StatusCode, String) {
    let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
    let request = client.request(method, url).header("content-type", "application/vnd.schemaregistry.v1+json");
    let reply = request.body(body).send().await.unwrap();
    (reply.status(), reply.text().await.unwrap())
}
