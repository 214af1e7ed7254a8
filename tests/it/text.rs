//! Text that is not valid Unicode, or is in another code page.

use crate::harness::{Fixture, Query};

const HALF_A_PAIR: &str = "N'x' + NCHAR(55296)";

#[test]
fn invalid_text_stops_its_table_and_names_the_row_unless_it_may_be_replaced() {
    let f = Fixture::with_items(&["dbo.fine"]);
    let tables = ["dbo.in_snapshot", "dbo.in_stream"];
    for table in tables {
        f.source.create(table, "id int PRIMARY KEY, note nvarchar(9)");
    }
    let rows = ["1, N'a'", &format!("2, {HALF_A_PAIR}"), "3, N'c'"];
    f.source.insert("dbo.in_snapshot", rows);
    let remedy = "the row with id = 2 holds half of a surrogate pair in its column `note`";
    f.fails("source --once", 1).says(&["dbo.in_snapshot stopped", remedy, "invalid_text"]);
    f.source.insert("dbo.in_stream", rows);
    f.source.execute("DELETE fine WHERE id = 1");
    f.fails("run --once", 1).says(&["dbo.in_snapshot stopped", "dbo.in_stream stopped"]);
    assert_eq!(tables.map(|table| f.briefs(table)), [["r 1|a"], ["c 1|a"]]);
    f.assert_same("dbo.fine");

    f.file.table("dbo.in_*", "invalid_text = 'replace'");
    f.run("run --once");
    for table in tables {
        assert_eq!(f.target.rows(&format!("SELECT note FROM {table} ORDER BY id")), ["a", "x\u{fffd}", "c"]);
    }
}

#[test]
fn a_key_that_cannot_be_decoded_neither_merges_with_another_nor_ends_the_snapshot() {
    let f = Fixture::new();
    f.source.create("dbo.item", "code nvarchar(9) COLLATE Latin1_General_BIN2 PRIMARY KEY");
    f.source.insert("dbo.item", ["N'a'", HALF_A_PAIR, "N'x' + NCHAR(55297)", "N'z'"]);
    // The first bad key is the last of its range.
    f.file.set("source.max_rows_per_query = 2");
    f.file.table("dbo.item", "invalid_text = 'replace'");
    f.fails("source --once", 1).says(&["dbo.item stopped", "its column `code`"]);
    assert_eq!(f.announcements("dbo.item"), ["SNAPSHOT_START FIRST"]);
    assert!(f.briefs("dbo.item").iter().all(|event| !event.contains('\u{fffd}')));
}

#[test]
fn a_service_ends_when_its_last_table_has_stopped_and_a_reload_gets_past_a_mended_row() {
    let f = Fixture::new();
    f.source.create("dbo.item", "id int PRIMARY KEY, note nvarchar(9)");
    f.source.insert("dbo.item", ["1, N'a'"]);
    let service = f.start("run");
    f.wait_until_same("dbo.item");
    f.source.execute(&format!("UPDATE item SET note = {HALF_A_PAIR}"));
    service.wait().exits(1).says(&["dbo.item stopped", "tailrace snapshot dbo.item"]);

    f.source.execute("UPDATE item SET note = N'mended'");
    f.run("snapshot dbo.item");
    f.run("run --once");
    f.assert_same("dbo.item");
}

#[test]
fn text_in_any_code_page_arrives_as_the_server_converts_it() {
    let f = Fixture::new();
    f.source.create(
        "dbo.item",
        "id int PRIMARY KEY, latin varchar(9) COLLATE SQL_Latin1_General_CP1_CI_AS, \
         cyrillic varchar(9) COLLATE SQL_Latin1_General_CP1251_CI_AS, dos varchar(9) COLLATE SQL_Latin1_General_CP437_CI_AS, \
         utf8 varchar(9) COLLATE Latin1_General_100_CI_AS_SC_UTF8, chinese varchar(9) COLLATE Chinese_PRC_CI_AS",
    );
    f.source.insert("dbo.item", ["1, N'é€', N'Жук', N'░é', N'😀é', N'中文'"]);
    // The last column ends in half a character.
    f.source.insert("dbo.item", ["2, 0x81, 0xC6, 0xFF, 0x41, 0xD6D0CE"]);
    f.run("run --once");
    assert_eq!(f.briefs("dbo.item")[0], "r 1|é€|Жук|░é|😀é|中文");
    let converted =
        ["latin", "cyrillic", "dos", "utf8", "chinese"].map(|name| format!("CAST({name} AS nvarchar(9)) AS {name}"));
    assert_eq!(f.compare("dbo.item", &converted.join(", ")), Ok(()));
}
