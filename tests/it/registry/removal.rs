//! What `destroy` and `selftest` ask of the registry.

use axum::{
    Json,
    http::Method,
    response::{IntoResponse, Response},
};
use serde_json::json;
use tailrace::format::registry::Registry;

use super::gate::{self, administer, refusal};
use crate::harness::{Fixture, block_on, get};

#[test]
fn a_topics_subjects_are_found_and_deleted_even_where_the_list_is_cut_short_or_forbidden() {
    let f = Fixture::new();
    let topics = [f.topic("dbo.item")];
    let named = |suffixes: &[&str]| suffixes.iter().map(|suffix| format!("{}{suffix}", topics[0])).collect::<Vec<_>>();
    let (ours, others) = (named(&["-key", "-value", "-value-2"]), named(&["-value-key", "2-value", "-value-old"]));
    for subject in ours.iter().chain(&others) {
        administer(&f, Method::POST, &format!("subjects/{subject}/versions"), &json!({"schema": "\"long\""}));
    }
    administer(&f, Method::DELETE, &format!("subjects/{}", ours[0]), &json!({}));
    let listing = |list: Box<dyn Fn() -> Response + Send + Sync>| {
        let url = gate::open(&f, move |asked| (asked.path == "/subjects?deleted=true").then(&list));
        Registry::new(Some(&toml::from_str(&format!("url = '{url}'")).unwrap())).unwrap()
    };

    let with_released = named(&["-key", "-value", "-value-0badf00d", "-value-2"]);
    let all = [&with_released[..], &others].concat();
    let whole = listing(Box::new(move || Json(all.clone()).into_response()));
    assert_eq!(block_on(whole.subjects_of(&topics)).unwrap(), with_released);
    let cut_short = listing(Box::new(|| Json(vec!["other-value"; 1000]).into_response()));
    let forbidden = listing(Box::new(|| refusal(40301, "Denied")));
    for registry in [&cut_short, &forbidden] {
        assert_eq!(block_on(registry.subjects_of(&topics)).unwrap(), ours);
    }

    with_released.iter().for_each(|subject| block_on(whole.delete(subject)).unwrap());
    let status =
        |subject| get(&format!("{}/subjects/{subject}/versions?deleted=true", f.stack.registry_url)).unwrap().0;
    assert_eq!(ours.iter().chain(&others).map(status).collect::<Vec<_>>(), [404, 404, 404, 200, 200, 200]);
}
