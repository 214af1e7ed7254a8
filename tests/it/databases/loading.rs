//! Rows of many databases in one topic and one target, in every mode and write mode.

use super::tenants::{Tenants, track};
use crate::{
    faults::{
        network::Network,
        trap::{Action, Trap},
        wire,
    },
    harness::{Fixture, Query, Source, assert_holds},
};

fn equal_keys_stay_apart(f: Fixture) {
    let t = Tenants::with_items(f, 3);
    t.f.run("run --once");
    t.assert_same("dbo.item");
    t.source(0).execute("UPDATE dbo.item SET v = 'x' WHERE id = 1");
    t.source(1).execute("DELETE dbo.item WHERE id = 1");
    t.source(2).execute("UPDATE dbo.item SET id = 3 WHERE id = 1");
    t.f.run("run --once");
    t.assert_same("dbo.item");
    t.f.run("run --once");

    assert_eq!(t.snapshot_rows("dbo.item"), [2, 2, 2]);
    let events = t.f.kafka.read(&t.topic("dbo.item"));
    assert_eq!(events.len(), 10);
    let progress = "SELECT SOURCE_DATABASE FROM TAILRACE.PROGRESS WHERE COMPLETE_THROUGH IS NOT NULL ORDER BY 1";
    assert_eq!(t.f.target.rows(progress), [0, 1, 2].map(|index| t.name(index)));
    assert_holds(&t.f.run("verify").stdout, &["dbo.item: equal in 3 databases, 5 rows"]);
}

#[test]
fn equal_keys_stay_apart_in_snowflake() {
    equal_keys_stay_apart(Fixture::new());
}

#[test]
fn equal_keys_stay_apart_in_sql_server() {
    equal_keys_stay_apart(Fixture::new().into_sql_server());
}

fn any_mix_of_modes(f: Fixture) {
    const TABLES: [&str; 5] = ["dbo.mixed", "dbo.net", "dbo.marked", "dbo.whole", "dbo.heap"];
    let t = Tenants::new(f, 2, |source| {
        source.execute("CREATE TABLE dbo.net (id varchar(9) PRIMARY KEY, v int)");
        source.capture("dbo.net", ", @supports_net_changes = 1");
        source.execute("CREATE TABLE dbo.marked (id varchar(9) PRIMARY KEY, v int, stamp rowversion)");
        source.execute("CREATE TABLE dbo.whole (id varchar(9) PRIMARY KEY, v int)");
        source.create("dbo.heap", "id varchar(9), v int");
    });
    t.source(0).create("dbo.mixed", "id varchar(9) PRIMARY KEY, v int");
    track(t.source(1), "dbo.mixed", "id varchar(9) PRIMARY KEY, v int");
    t.f.file.table("dbo.net", "changes = 'net'");
    t.f.file.table("dbo.marked", "mode = 'watermark'\nwatermark = 'stamp'");
    t.f.file.table("dbo.whole", "mode = 'full_refresh'\ninterval = '1s'");
    let change = |sql: &str| TABLES.iter().for_each(|table| t.execute_everywhere(&sql.replace("@", table)));

    change("INSERT @ (id, v) VALUES ('a', 1), ('b', 2), ('c', 3)");
    t.f.run("run --once");
    TABLES.iter().for_each(|table| t.assert_same(table));
    let service = t.f.start("run");
    change("UPDATE @ SET v = 9 WHERE id = 'a'; UPDATE @ SET id = 'B' WHERE id = 'b'; INSERT @ (id, v) VALUES ('d', 4)");
    for table in ["dbo.mixed", "dbo.net", "dbo.whole", "dbo.heap"] {
        t.source(1).execute(&format!("DELETE {table} WHERE id = 'c'"));
    }
    TABLES.iter().for_each(|table| t.wait_until_same(table));
    t.f.run("wait");
    t.f.run("verify");
    service.stop();
}

#[test]
fn any_mix_of_modes_into_snowflake() {
    any_mix_of_modes(Fixture::new());
}

#[test]
fn any_mix_of_modes_into_sql_server() {
    any_mix_of_modes(Fixture::new().into_sql_server());
}

#[test]
fn each_write_mode_keeps_the_databases_apart_through_a_reload() {
    const TABLES: [(&str, &str); 3] =
        [("dbo.gone", "deletes = 'remove'"), ("dbo.log", "write = 'append'"), ("dbo.past", "write = 'history'")];
    let t = Tenants::new(Fixture::new(), 2, |source| TABLES.iter().for_each(|(table, _)| source.create_items(table)));
    TABLES.iter().for_each(|(table, options)| t.f.file.table(table, options));
    t.f.run("run --once");
    for (table, _) in TABLES {
        t.source(0).execute(&format!("UPDATE {table} SET v = 'x' WHERE id = 1; DELETE {table} WHERE id = 2"));
        t.source(1).execute(&format!("DELETE {table} WHERE id = 1"));
        t.f.run(&format!("snapshot {table} --database {}", t.name(1)));
    }
    t.f.run("run --once");
    assert_eq!(t.f.target.rows("SELECT ID, V FROM DBO.GONE ORDER BY _TR_DATABASE"), ["1|x", "2|b"]);
    let report = t.f.run("verify").stdout;
    TABLES.iter().for_each(|(table, _)| assert_holds(&report, &[&format!("{table}: equal in 2 databases, 2 rows")]));
}

#[test]
fn a_flush_is_one_merge_however_many_databases_have_changed() {
    let t = Tenants::with_items(Fixture::new(), 5);
    let network = Network::new(&t.f);
    t.f.run("run --once");
    let sent = network.target.set(Trap::request(wire::statement("MERGE"), Action::Watch).always());
    t.execute_everywhere("UPDATE dbo.item SET v = 'x'");
    t.f.run("run --once");
    t.assert_same("dbo.item");
    let merges: Vec<String> = sent.take().iter().map(|request| wire::sql_text(request)).collect();
    assert_eq!(merges.iter().filter(|merge| merge.contains(r#""DBO"."ITEM" "#)).count(), 1, "{merges:#?}");
}

#[test]
fn what_cannot_apply_to_many_databases_is_refused() {
    let t = Tenants::with_items(Fixture::new(), 1);
    let refused = |keys: &str, message: &str| {
        t.f.file.copy("other.toml").set(keys);
        t.f.fails("run --once -c other.toml", 2).says(&[message]);
    };
    refused("source.database = 'shop'", "both `database` and `databases`");
    refused("source.databases = []", "expected names of databases");
    refused("sink.target = '{database}.{table}'", "Take {database} out of `target`");
    refused("tables = [{name = '*', start = '0x00000025000001C80003'}]", "each of the `databases` has its own");
    t.f.fails("query SELECT/**/1", 2).says(&["a query runs in one database"]);

    t.f.file.set(&format!("source.databases = ['{}', 'nothing_*', 'absent']", t.name(0)));
    assert_holds(&t.f.fails("check", 1).stdout, &["no database matches nothing_* yet", "no database matches absent."]);
    t.f.fails("run --once", 1).says(&["there is no database absent"]);
    t.assert_same("dbo.item");
    t.f.file.remove("source.databases");
    t.f.file.set(&format!("source.database = '{}'", t.name(0)));
    t.f.fails("run --once", 1).says(&["has run with `databases`"]);
    t.f.fails("verify --database x", 1).says(&["has run with `databases`"]);
    t.f.fails("check --database x", 2).says(&["this pipeline reads one `database`"]);
}

fn any_name_stays_text(f: Fixture) {
    let (t, suffix) = (Tenants::with_items(f, 1), r"O'Brien; \ü.x");
    let name = format!("{}_t{suffix}", t.f.name);
    let odd = Source::new(&t.f.stack, &format!("[{name}]"), "");
    odd.create_items("dbo.item");
    let run =
        |arguments: &str| t.f.start_with(arguments, |command| command.args(["--database", &name])).wait().exits(0);
    let names = || t.f.target.rows("SELECT DISTINCT _TR_DATABASE FROM dbo.item WHERE _TR_DELETED = 'false'");
    t.f.run("run --once");
    assert!(names().contains(&name));
    odd.execute("DELETE dbo.item WHERE id = 1");
    run("snapshot dbo.item");
    t.f.run("run --once");
    assert_holds(&run("verify").stdout, &["equal, 1 rows"]);
    drop(odd);
    run("destroy --yes");
    t.f.run("run --once");
    assert_eq!(names(), [t.name(0)]);
}

#[test]
fn any_name_stays_text_in_snowflake() {
    any_name_stays_text(Fixture::new());
}

#[test]
fn any_name_stays_text_in_sql_server() {
    any_name_stays_text(Fixture::new().into_sql_server());
}

#[test]
fn a_column_that_only_some_databases_have_is_withheld() {
    let t = Tenants::new(Fixture::new(), 2, |_| {});
    t.source(0).create("dbo.person", "id int PRIMARY KEY, mail varchar(20)");
    t.source(1).create("dbo.person", "id int PRIMARY KEY, mail varchar(20), ssn varchar(20)");
    t.source(0).insert("dbo.person", ["1, 'secret-mail'"]);
    t.source(1).insert("dbo.person", ["1, 'secret-mail', 'secret-ssn'"]);
    t.f.file.set("source.hash_key = 'a long enough key for hashing'");
    t.f.file.table("dbo.person", "exclude_columns = ['ssn']\nhash_columns = ['mail']");
    t.f.run("check");
    t.f.run("run --once");
    assert_eq!(t.f.target.value("SELECT COUNT(*), COUNT(DISTINCT MAIL) FROM DBO.PERSON"), "2|1");
    let published = t.f.kafka.values(&t.topic("dbo.person"));
    assert!(published.len() == 2 && !format!("{published:?}").contains("secret"), "{published:?}");
    t.f.run("verify");
}
