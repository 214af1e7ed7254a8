//! The main job: a snapshot, then the stream, merged into the target.

use crate::harness::{Fixture, Query};

#[test]
fn run_once_loads_a_snapshot_and_then_only_what_has_changed() {
    let f = Fixture::new();
    f.source
        .create("dbo.item", "id int PRIMARY KEY, v varchar(9)");
    f.source.insert("dbo.item", ["1, 'a'", "2, 'b'"]);
    f.run("run --once");
    f.assert_same("dbo.item");

    f.source.execute("UPDATE item SET v = 'c' WHERE id = 1; DELETE item WHERE id = 2; INSERT item VALUES (3, NULL)");
    f.run("run --once");
    assert_eq!(
        f.briefs("dbo.item"),
        ["r 1|a", "r 2|b", "u 1|c", "d 2|b", "c 3|NULL"]
    );
    assert_eq!(
        f.target
            .rows("SELECT id, v, _TR_DELETED FROM dbo.item ORDER BY id"),
        ["1|c|false", "2|b|true", "3|NULL|false"]
    );
}
