//! `rename` and `add_columns`.

use super::support::{CAPTURED, EVERY_MODE, TRACKED, each, items, live, loads};
use crate::{
    databases::tenants::Tenants,
    harness::{Fixture, Query, assert_holds},
};

const SHAPED: &str = r#"rename = { ID = "item_id", v = "label" }
add_columns = { region = "'north'", twice = "id * 2", shout = "UPPER(v) + '!'" }"#;
const COLUMNS: &str = "item_id, label, region, twice, shout";

#[test]
fn every_mode_renames_and_adds_and_verify_and_replay_follow() {
    let f = items(&EVERY_MODE);
    f.file.table("*", SHAPED);
    f.run("check");
    f.run("run --once");
    each(&f, &EVERY_MODE, "UPDATE $t SET v = 'z' WHERE id = 1; DELETE $t WHERE id = 2; INSERT $t (id) VALUES (3)");
    f.run("run --once");
    for table in EVERY_MODE {
        assert_eq!(live(&f, table, COLUMNS), ["1|z|north|2|Z!", "3|NULL|north|6|NULL"], "{table}");
    }
    f.run("verify");
    f.target.execute("UPDATE dbo.captured SET shout = 'bent' WHERE item_id = 1");
    assert_holds(&f.fails("verify dbo.captured", 4).stdout.to_lowercase(), &["shout"]);
    f.run("replay dbo.captured --from beginning");
    f.run("verify dbo.captured");
    f.run("replay dbo.tracked --from beginning --into dbo.rebuilt");
    assert_eq!(live(&f, "dbo.rebuilt", COLUMNS), live(&f, TRACKED, COLUMNS));
}

#[test]
fn a_loaded_table_takes_a_new_name_in_place_and_a_new_expression_by_a_reload() {
    for f in [items(&[CAPTURED]), items(&[CAPTURED]).into_sql_server()] {
        let rows = |columns: &str| f.target.rows(&format!("SELECT {columns} FROM dbo.captured ORDER BY 1"));
        f.run("run --once");
        f.file.table(CAPTURED, "rename = { v = 'label' }");
        f.source.execute("INSERT captured VALUES (3, 'c')");
        f.run("run --once");
        assert_eq!((rows("label"), loads(&f, CAPTURED)), (["a", "b", "c"].map(String::from).into(), 1));

        f.file.table(CAPTURED, "add_columns = { more = 'id + 10' }");
        f.fails("run --once", 3).says(&["+ more int"]);
        f.run("ddl apply dbo.captured");
        f.run("run --once");
        assert_eq!(rows("more"), ["11", "12", "13"]);
        f.file.table(CAPTURED, "add_columns = { more = 'id + 20' }");
        f.run("run --once");
        assert_eq!(rows("more"), ["21", "22", "23"]);
        f.run("verify");
    }
}

#[test]
fn many_databases_share_the_names_and_the_expressions() {
    let t = Tenants::with_items(Fixture::new(), 2);
    t.f.file.table("dbo.item", SHAPED);
    t.f.run("run --once");
    t.source(1).execute("DELETE item WHERE id = 1; UPDATE item SET v = 'z'");
    t.f.run("run --once");
    assert_eq!(t.loaded(&t.name(1), "dbo.item", COLUMNS).unwrap(), ["2|z|north|4|Z!"]);
    t.f.run("verify");
}

#[test]
fn a_mistake_is_refused_with_its_cause() {
    let f = items(&[CAPTURED]);
    let clean = f.file.text();
    for (options, code, cause) in [
        ("rename = { v = 'ID' }", 1, "which `id` has too"),
        ("rename = { vv = 'label' }", 1, "not a replicated column"),
        ("add_columns = { V = '1' }", 1, "clashes with the column `v`"),
        ("add_columns = { x = 'north' }", 1, "Invalid column name 'north'"),
        ("add_columns = { x = 'GETDATE()' }", 2, "can change while the row does not"),
        ("add_columns = { x = '1); DROP TABLE captured --' }", 2, "not one T-SQL expression"),
        ("add_columns = { x = 'id + 1' }\nkey = ['x']", 1, "comes from add_columns"),
    ] {
        f.file.write(&clean);
        f.file.table(CAPTURED, options);
        let refusal = f.fails("check", code);
        assert_holds(&(refusal.stdout + &refusal.stderr), &[cause]);
    }
}
