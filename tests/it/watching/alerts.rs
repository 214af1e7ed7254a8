//! `[alerts] webhook`, against a receiver on loopback.

use std::sync::{Arc, Mutex};

use axum::{Router, http::StatusCode};
use serde_json::Value as Json;

use crate::harness::{Fixture, Query, assert_holds, serve, spell, wait_until};

const SECRET_PATH: &str = "/services/T0/B0/only-the-team-knows";

/// The posts that it has accepted.
struct Webhook(Arc<Mutex<Vec<Json>>>);

impl Webhook {
    /// It fails the first `refusals` posts.
    fn install(f: &Fixture, refusals: usize) -> Webhook {
        let (posts, left) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(0..refusals)));
        let accepted = posts.clone();
        let receive = move |axum::Json(body): axum::Json<Json>| {
            let is_refused = left.lock().unwrap().next().is_some();
            accepted.lock().unwrap().extend((!is_refused).then_some(body));
            std::future::ready(if is_refused { StatusCode::BAD_GATEWAY } else { StatusCode::OK })
        };
        let url = serve(Router::new().route(SECRET_PATH, axum::routing::post(receive)));
        f.file.set(&format!("alerts.webhook = '{url}{SECRET_PATH}'"));
        Webhook(posts)
    }

    fn posts(&self) -> Vec<Json> {
        self.0.lock().unwrap().clone()
    }

    /// Each alert so far, as its status and its id.
    fn alerts(&self) -> Vec<String> {
        let alerts = self.posts().into_iter().flat_map(|post| post["alerts"].as_array().unwrap().clone());
        alerts.map(|alert| format!("{} {}", spell(&alert["status"]), spell(&alert["id"]))).collect()
    }

    #[track_caller]
    fn wait_for(&self, alert: &str) {
        wait_until(alert, || self.alerts().iter().any(|it| it == alert));
    }
}

#[test]
fn a_problem_is_posted_once_among_several_processes_despite_failures_and_again_when_it_clears() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.run("run --once");
    let webhook = Webhook::install(&f, 2);
    let mut first = f.start("run");
    first.wait_for_log("sink: loading into");
    let second = f.start("run");
    f.source.execute("ALTER TABLE item ALTER COLUMN v varchar(20) -- for Maria");
    webhook.wait_for("firing sink default/held/dbo.item");
    let post = &webhook.posts()[0];
    let line = "PROBLEM: dbo.item is held at a schema change in the sink default";
    assert_holds(post["text"].as_str().unwrap(), &[&f.name, line]);
    assert_eq!(post["attachments"][0]["content"]["body"][1]["inlines"][0]["text"], line);
    assert!(!post.to_string().contains("Maria"));

    first.stop().says(&["[alerts] webhook: it has answered 502"]).never_says(SECRET_PATH);
    f.run("ddl apply dbo.item");
    webhook.wait_for("resolved sink default/held/dbo.item");
    assert_eq!(webhook.alerts(), ["firing sink default/held/dbo.item", "resolved sink default/held/dbo.item"]);
    second.stop();
}

#[test]
fn a_silent_side_short_retention_and_lag_are_posted() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.run("run --once");
    let webhook = Webhook::install(&f, 0);
    f.file.set("alerts.max_lag = '5s'\nalerts.min_retention = '4d'\nsink.flush_interval = '1h'");
    let _source = f.start("source");
    let mut sink = f.start("sink");
    sink.wait_for_log("sink: loading into");
    f.source.execute("INSERT item VALUES (3, 'c')");
    webhook.wait_for("firing source/retention/");
    webhook.wait_for("firing sink default/lag/");
    sink.stop();
    webhook.wait_for("firing sink default/silent/");
    let _sink = f.start("sink");
    webhook.wait_for("resolved sink default/silent/");
}

#[test]
fn scheduled_runs_post_a_stopped_table_once_and_without_its_row() {
    let f = Fixture::new();
    f.source.create("dbo.<!channel>", "id int PRIMARY KEY, v nvarchar(9)");
    f.source.execute("INSERT [<!channel>] VALUES (770077, NCHAR(55357))");
    let webhook = Webhook::install(&f, 1);
    (0..2).for_each(|_| drop(f.fails("run --once", 1).says(&["770077"])));
    let [post] = &webhook.posts()[..] else { panic!("{:?}", webhook.alerts()) };
    assert_holds(post["text"].as_str().unwrap(), &["&lt;!channel&gt;", "is stopped in the source"]);
    assert!(!post.to_string().contains("770077"));

    f.source.execute("UPDATE [<!channel>] SET v = 'whole'");
    f.file.table("dbo.*", "invalid_text = 'replace'");
    f.run("run --once");
    assert_eq!(Vec::from_iter(webhook.alerts().iter().map(|it| &it[..6])), ["firing", "resolv"]);
}
