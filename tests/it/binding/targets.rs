//! A sink loads its own target, and no other until `rebind`.

use super::{assert_check_fails, other_host};
use crate::harness::{Fixture, Query, assert_holds};

#[test]
fn a_sink_of_the_same_name_with_another_target_is_refused_until_rebind() {
    let (f, other, server) =
        (Fixture::with_items(&["dbo.a", "dbo.b"]), Fixture::new(), Fixture::new().into_sql_server());
    f.file.copy("database.toml").set(&format!("sink.snowflake.database = '{}'", other.name));
    let engine = f.file.copy("engine.toml");
    engine.remove("sink");
    engine
        .set(&format!("sink.sqlserver = {}", server.file.text().parse::<toml::Table>().unwrap()["sink"]["sqlserver"]));
    let assert_refused = |command: &str| {
        for file in ["database.toml", "engine.toml"] {
            f.fails(&format!("{command} -c {file}"), 1).says(&["another `name` under [sink]", "  tailrace rebind\n"]);
        }
    };
    f.run("run --once");
    ["sink --once", "verify --repair", "replay dbo.a --from beginning", "ddl list"]
        .into_iter()
        .for_each(assert_refused);
    let copy = f.file.copy("copy.toml");
    copy.set(&format!("sink.snowflake.database = '{}'", other.name));
    copy.table("*", "where = 'id = 1'");
    f.fails("run --once -c copy.toml", 1).says(&["  tailrace rebind\n"]).never_says("source: reading");
    assert_check_fails(&f, "-c database.toml", &["Snowflake", "  tailrace rebind\n"]);

    let mut service = f.start("sink");
    service.wait_for_log("sink: loading into");
    assert_refused("sink");
    assert_eq!(service.stderr().matches("sink: loading into").count(), 1);
    assert!(other.target.tables().is_empty());

    assert_holds(&f.run("rebind -c database.toml").stdout, &["now loads", &other.name.to_uppercase()]);
    service.wait().exits(1).says(&["  tailrace rebind\n"]);
    f.run("sink --once -c database.toml");
    assert_eq!(other.target.rows("SELECT id, v FROM dbo.b ORDER BY id"), ["1|a", "2|b"]);
}

#[test]
fn another_spelling_or_address_of_the_same_target_is_no_move() {
    let (snowflake, server) = (Fixture::with_items(&["dbo.a"]), Fixture::with_items(&["dbo.a"]).into_sql_server());
    for (f, respelt) in [
        (&snowflake, format!("sink.snowflake.database = '{}'", snowflake.name)),
        (&server, format!("sink.sqlserver.host = '{}'", other_host(&server))),
    ] {
        f.run("run --once");
        f.file.set(&respelt);
        f.source.execute("INSERT a VALUES (3, 'c')");
        f.run("run --once");
        f.assert_same("dbo.a");
    }
}

#[test]
fn a_target_that_was_loaded_from_other_topics_is_left_alone_until_rebind() {
    let f = Fixture::with_items(&["dbo.a"]);
    f.run("run --once");
    // To the sink, that is what another cluster looks like.
    f.kafka.topics().iter().for_each(|(topic, _)| f.kafka.delete_topic(topic));
    f.source.execute("DELETE a WHERE id = 1");
    f.fails("run --once", 1).says(&["from other topics", "  tailrace rebind\n"]);
    assert_eq!(f.target.value("SELECT COUNT(*) FROM dbo.a WHERE NOT _TR_DELETED"), "2");

    f.run("rebind");
    f.run("run --once");
    f.assert_same("dbo.a");
}
