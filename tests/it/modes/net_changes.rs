//! CDC with `changes = "net"`.

use super::support::*;
use crate::harness::{Access, Event, Query};

#[test]
fn a_hot_row_gives_only_its_last_state() {
    let f = items(&[NET]);
    f.limit_rights(Access::ChangeFunction, &[NET]);
    f.source.captured();
    f.run("source --once");
    (1..=20).for_each(|round| f.source.execute(&format!("UPDATE net SET v = '{round}' WHERE id = 1")));
    f.source.execute("UPDATE net SET id = 3 WHERE id = 2; UPDATE net SET v = 'moved' WHERE id = 3");
    f.source.captured();
    f.run("run --once");
    assert_eq!(streamed(&f, NET, Event::brief), ["c 3|moved", "d 2|b", "u 1|20"]);
    f.assert_same(NET);
}

#[test]
fn a_row_that_the_snapshot_saw_is_deleted_though_its_insert_and_delete_cancel_out() {
    let f = items(&[NET]);
    f.source.captured();
    f.source.execute("EXEC sys.sp_cdc_stop_job; INSERT net VALUES (3, 'fleeting')");
    let mut source = f.start("source");
    source.wait_for_log("dbo.net: snapshot done");
    source.stop();
    assert_eq!(f.briefs(NET), ["r 1|a", "r 2|b", "r 3|fleeting"]);

    f.source.execute("DELETE net WHERE id = 3; EXEC sys.sp_cdc_start_job");
    f.source.captured();
    f.run("run --once");
    f.assert_same(NET);
}
