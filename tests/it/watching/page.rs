//! The status page, in Chromium.

use serde_json::{Value as Json, json};

use super::browser::Browser;
use crate::{
    databases::tenants::Tenants,
    harness::{Fixture, Query, assert_holds, wait_until},
};

const NAMES: &str = "#tables td.name";
const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
fn the_page_shows_a_held_table_with_its_report_and_markup_stays_text() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.source.execute(&format!("CREATE TABLE [{MARKUP}] (id int PRIMARY KEY)"));
    f.file.table(&format!("dbo.[{MARKUP}]"), "mode = 'full_refresh'");
    f.file.set("sink.ddl = ['DDL INCLUDE ALL EVENTACTIONS (REPORT, SUSPEND)']");
    let url = f.listen();
    let service = f.start("run");
    f.wait_until_same("dbo.item");
    let mut browser = Browser::open(&f.directory, &url);
    browser.wait_for_text("#verdict", "All in order");
    assert_eq!(browser.texts("#services h2"), ["Source", "Sink"]);
    assert_eq!(browser.texts(NAMES), [&format!("dbo.{MARKUP}"), "dbo.item"]);

    f.source.execute("ALTER TABLE item ADD [</pre><script>alert(2)</script>] int");
    browser.wait_for_text("#problems", "suspended in the sink, at a schema change");
    assert_eq!(browser.texts("#verdict"), ["1 table needs attention"]);
    assert_holds(
        &browser.texts("#problems pre").concat(),
        &["ADD [</pre><script>alert(2)</script>]", "tailrace ddl apply dbo.item"],
    );
    assert_eq!(browser.texts(NAMES)[0], "dbo.item");
    assert_eq!(browser.texts("main img, main script"), [""; 0]);
    let drawn = "[...document.querySelectorAll('.curve')].filter(it => it.getTotalLength() > 0).length";
    wait_until("both charts have both lines", || browser.evaluate(drawn) == 4);

    let mut background = |scheme| {
        browser.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    };
    assert_ne!(background("light"), background("dark"));
    let origins = "[...new Set(performance.getEntriesByType('resource').map(it => new URL(it.name).origin))]";
    assert_eq!(browser.evaluate(origins), json!([url]));

    let phone = json!({"width": 390, "height": 500, "deviceScaleFactor": 1, "mobile": true});
    browser.call("Emulation.setDeviceMetricsOverride", phone);
    let cut_off = "[...document.querySelectorAll('.command button, #tables td')]\
                   .filter(it => it.getBoundingClientRect().right > 390).map(it => it.innerText)";
    assert_eq!(browser.evaluate(cut_off), json!([]));
    let on_apply = "document.activeElement.ariaLabel === 'Copy tailrace ddl apply dbo.item'";
    wait_until("the keyboard reaches the button", || {
        browser.press("Tab", 9, "");
        browser.evaluate(on_apply) == true
    });
    browser.press("Enter", 13, "\r");
    browser.wait_for_text("#copied", "Copied");
    assert_eq!(browser.evaluate("getSelection().toString().trim()"), "tailrace ddl apply dbo.item");
    assert_eq!(browser.errors, [Json::Null; 0]);

    service.stop();
    browser.wait_for_text("#stale:not([hidden])", "Stale since");
    browser.evaluate("scrollTo(0, document.body.scrollHeight)");
    assert_eq!(
        browser.evaluate("scrollY > 0 && document.querySelector('#stale').getBoundingClientRect().top >= 0"),
        true
    );
    assert_holds(browser.evaluate("document.title").as_str().unwrap(), &["Stale since"]);
}

#[test]
fn the_page_is_not_in_order_without_a_sink_with_little_retention_or_behind_a_failing_proxy() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.source.execute("EXEC sys.sp_cdc_change_job @job_type = 'cleanup', @retention = 10");
    f.file.remove("sink");
    let url = f.listen();
    let mut source = f.start("source");
    source.wait_for_log("snapshot done");
    let mut browser = Browser::open(&f.directory, &url);
    browser.wait_for_text("#problems", "of retention left in SQL Server");
    assert_holds(&browser.texts("#verdict")[0], &["retention"]);

    source.stop();
    f.file.set("alerts.min_retention = '1m'");
    let _source = f.start("source");
    browser.wait_for_text("#verdict", "Publishing, with no sink");
    browser
        .evaluate("window.real = fetch; fetch = async () => Response.json({message: 'Bad Gateway'}, {status: 502}); 0");
    browser.wait_for_text("#stale:not([hidden])", "Stale since");
    browser.evaluate("fetch = real; 0");
    browser.wait_for_text("#verdict", "Publishing, with no sink");
}

/// A sink's page, on which the source's tables come from its reports alone.
#[test]
fn a_thousand_tables_are_paged_filtered_and_sorted() {
    let f = Fixture::new();
    let topic = format!("{}.status", f.name);
    f.kafka.create_topic(&topic, 1, &[("cleanup.policy", "compact")]);
    let table = |number: u64| {
        let (state, detail, snapshot) = match number {
            700..710 => ("stopped", json!(format!("the report of {number}")), Json::Null),
            900 => ("snapshot", Json::Null, json!({"rows": 25, "estimate": 100})),
            _ => ("streaming", Json::Null, Json::Null),
        };
        let status = json!({"state": state, "detail": detail, "position": "", "events": number, "snapshot": snapshot});
        (
            format!("source/{number}"),
            "table",
            json!({"name": {"schema": "dbo", "name": format!("t{number:03}")}, "status": status}),
        )
    };
    let heartbeat = ("source".to_owned(), "heartbeat", json!({"ts_ms": 1, "running": false, "trouble": null}));
    let reports = (0..1000).map(table).chain([heartbeat]).map(|(key, subject, body)| {
        (key, json!({"format": 1, "service": "source", "process": "p", subject: body}).to_string())
    });
    f.kafka.produce_all(&topic, &Vec::from_iter(reports));
    let url = f.listen();
    let mut sink = f.start("sink");
    sink.wait_for_log("listening on");
    let mut browser = Browser::open(&f.directory, &url);
    browser.wait_for_text("#shown", "1–50 of 1,000");
    assert_eq!(browser.texts("#verdict"), ["Source is not running"]);
    assert_eq!(browser.texts("#groups button"), ["All 1,000", "Need attention 1,000", "Snapshots 1"]);
    let names = browser.texts(NAMES);
    assert_eq!((names.len(), &names[9..12]), (50, &["dbo.t709", "dbo.t000", "dbo.t001"].map(String::from)[..]));
    assert_holds(&browser.texts("#problems").concat(), &["the report of 700", "And 6 more"]);

    browser.click("#next");
    assert_eq!(browser.texts("#shown"), ["51–100 of 1,000"]);
    browser.click("#head th:nth-child(6) button");
    assert_eq!(browser.texts(NAMES)[..2], ["dbo.t999", "dbo.t998"]);
    browser.click("#groups [value=Snapshots]");
    assert_holds(&browser.texts("#tables tr").concat(), &["dbo.t900", "25%"]);
    browser.click("#groups [value=All]");
    browser.type_into("#filter", "T709");
    assert_eq!(browser.texts(NAMES), ["dbo.t709"]);
    assert_holds(&browser.texts("#problems").concat(), &["the report of 700", "the report of 709"]);
    assert_eq!(browser.errors, [Json::Null; 0]);
}

#[test]
fn many_databases_are_listed_with_problems_first() {
    let t = Tenants::with_items(Fixture::new(), 12);
    let (url, offline) = (t.f.listen(), t.name(7));
    let _service = t.f.start("run");
    t.f.run("wait");
    t.source(7).execute(&format!("USE master; ALTER DATABASE {offline} SET OFFLINE WITH ROLLBACK IMMEDIATE"));
    let mut browser = Browser::open(&t.f.directory, &url);
    browser.wait_for_text("#problems", "the database is offline");
    assert_eq!(browser.texts("#verdict"), ["1 database needs attention"]);
    assert_eq!(browser.texts("#database-counts"), ["1 retrying · 11 streaming"]);
    let names = browser.texts("#database-rows td.name");
    assert_eq!((names.len(), &names[0]), (10, &offline));
    browser.type_into("#database-filter", "_T11");
    assert_eq!(browser.texts("#database-rows td.name"), [t.name(11)]);
    assert_eq!(browser.errors, [Json::Null; 0]);
    t.source(7).execute(&format!("ALTER DATABASE {offline} SET ONLINE"));
}
