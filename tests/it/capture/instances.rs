//! New capture instances: what they inherit, when they begin, and where the stream changes over.

use super::APPLY;
use crate::harness::{Access, Fixture, Query, assert_holds};

const ADD: &str = "ALTER TABLE item ADD note int NOT NULL DEFAULT 7";
const SECOND: &str = ", @capture_instance = N'second'";

/// A table whose login may read its change table and nothing else of the schema `cdc`, and that has gained a column.
fn degraded(columns: &str, options: &str) -> Fixture {
    let f = Fixture::new();
    f.source.execute(&format!("CREATE TABLE item ({columns})"));
    f.source.capture("dbo.item", options);
    f.source.insert("dbo.item", ["1, 'a'"]);
    f.limit_rights(Access::ChangeFunction, &["dbo.item"]);
    f.source.execute(&format!("GRANT SELECT ON cdc.dbo_item_CT TO {}", f.name));
    f.file.set(APPLY);
    f.run("run --once");
    f.source.execute(ADD);
    f.source.captured();
    f
}

#[test]
fn a_second_instance_has_the_options_and_the_grants_of_the_first() {
    let columns = "id int NOT NULL CONSTRAINT pk PRIMARY KEY, v varchar(9) NOT NULL CONSTRAINT by_v UNIQUE";
    let options = [
        ", @index_name = N'by_v', @filegroup_name = N'PRIMARY', @allow_partition_switch = 0",
        ", @supports_net_changes = 0",
    ];
    for (options, by_script) in options.into_iter().zip([true, false]) {
        let f = degraded(columns, options);
        let advice = match by_script {
            true => f.fails("check --sql", 1).stdout,
            false => format!("USE {}; {}", f.name, f.fails("source --once", 3).after("Have a DBA run:\n")),
        };
        f.source.connect_as_product().execute(&advice);
        let made = f.source.rows(
            "SELECT supports_net_changes, role_name, index_name, filegroup_name, partition_switch FROM cdc.change_tables",
        );
        assert_eq!(made, [made[0].as_str(); 2]);
        f.run("run --once").never_says("must use its change function");
        f.assert_same("dbo.item");
    }
}

#[test]
fn a_second_instance_without_the_grant_of_the_first_is_reported_with_it() {
    let f = degraded("id int PRIMARY KEY, v varchar(9)", "");
    f.source.capture("dbo.item", SECOND);
    let grant = format!("GRANT SELECT ON cdc.[second_CT] TO [{}];", f.name);
    assert_holds(&f.run("check --sql").stdout, &[&grant]);
    f.run("run --once").says(&["must use its change function", &grant]);
    f.assert_same("dbo.item");
}

#[test]
fn a_transaction_that_was_begun_in_the_old_instance_is_published_once() {
    for drops_old in [false, true] {
        let f = Fixture::new();
        f.source.create("dbo.item", "id int PRIMARY KEY, v nvarchar(9)");
        f.limit_rights(Access::ChangeTable, &["dbo.item"]);
        f.run("source --once");
        // Its role hides it, so the source reads past its start, and then stops inside a transaction.
        f.source.execute("EXEC sys.sp_cdc_enable_table N'dbo', N'item', N'second', @role_name = N'later'");
        f.source.insert("dbo.item", ["1, N'a'", "2, N'b'", "3, NCHAR(55296)", "4, N'd'"]);
        f.fails("source --once", 1).says(&["surrogate"]);
        f.source.execute(&format!("ALTER ROLE later ADD MEMBER {}", f.name));
        if drops_old {
            f.source.execute("EXEC sys.sp_cdc_disable_table N'dbo', N'item', N'dbo_item'");
        }
        f.file.table("dbo.item", "invalid_text = 'replace'");
        f.run("source --once").says(&["switching to the capture instance second"]).never_says("a gap");
        assert_eq!(f.briefs("dbo.item"), ["c 1|a", "c 2|b", "c 3|\u{fffd}", "c 4|d"]);
    }
}

#[test]
fn a_table_starts_on_a_quiet_database_before_capture_has_passed_its_instance() {
    let f = Fixture::new();
    f.source.configure("new_instances", "quiet");
    // The first finds no captured commit at all, and the second an older one.
    for table in ["dbo.first", "dbo.second"] {
        f.source.execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY); INSERT {table} VALUES (1)"));
        f.source.capture(table, "");
        f.run("run --once");
        f.assert_same(table);
        assert_eq!(f.source.value(&format!("SELECT sys.fn_cdc_get_min_lsn('{}')", table.replace('.', "_"))), "NULL");
        f.source.insert(table, [2]);
        f.run("source --once").never_says("a gap");
        assert_eq!(f.briefs(table), ["r 1", "c 2"]);
    }
}

#[test]
fn a_second_instance_takes_over_on_a_quiet_database_or_the_run_fails() {
    let f = degraded("id int PRIMARY KEY, v varchar(9)", "");
    f.source.configure("new_instances", "quiet");
    f.source.capture("dbo.item", SECOND);
    f.source.execute(&format!("REVOKE VIEW DATABASE STATE FROM {}", f.name));
    f.fails("source --once", 3).says(&["lacks note", "has yet to reach the capture instance second"]);
    f.source.execute(&format!("GRANT VIEW DATABASE STATE TO {}", f.name));
    f.run("run --once");
    f.assert_same("dbo.item");
    f.source.execute("DELETE item");
    f.run("run --once").never_says("a gap");
    f.assert_same("dbo.item");
}

#[test]
fn a_dropped_column_with_no_id_and_statements_with_no_text_lose_nothing() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.source.configure("cdc_metadata", "null");
    f.file.set(APPLY);
    f.run("run --once");
    f.source.execute("INSERT item VALUES (3, 'c'); ALTER TABLE item DROP COLUMN v");
    f.run("run --once");
    assert_eq!(f.briefs("dbo.item")[2], "c 3|c");
    f.assert_same("dbo.item");

    f.source.execute(ADD);
    f.source.execute(f.fails("run --once", 3).says(&["lacks note"]).after("Have a DBA run:\n"));
    f.run("run --once");
    f.assert_same("dbo.item");
}
