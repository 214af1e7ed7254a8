//! Writes the sink's sections of a new pipeline file, as comments for the user to fill in.

use std::time::Duration;

use crate::{
    model::rules::DEFAULT_SINK_RULE,
    targets::snowflake::cost::{ASSUMPTIONS, CONCURRENCY, Flushes, Warehouse},
};

pub fn sections(tables: usize) -> String {
    let warehouse = Warehouse::OF_SETUP_SCRIPT;
    let [one, five, fifteen, sixty] = [1, 5, 15, 60].map(|minutes| {
        warehouse.credits_a_day(Flushes { interval: Duration::from_secs(60 * minutes), tables, sessions: CONCURRENCY })
    });
    format!(
        r#"# `tailrace source` runs without the sections below. Fill them in for `tailrace run`.
# The prices are estimates for the set-up script's warehouse ({warehouse}).
# They assume that {ASSUMPTIONS}.
# `tailrace check` makes an estimate for your own warehouse.

# [sink]
# flush_interval = "5m"  # About {five:.1} credits a day. "1m": {one:.1}, "15m": {fifteen:.1}, "1h": {sixty:.1}.
# ddl = [
#   # A dropped column stays in the target, and a longer string often fits it already. Those need no SQL there.
#   "DDL INCLUDE OPTYPE (ALTER_COLUMN, DROP_COLUMN) NOSQL EVENTACTIONS (LOG, APPLY)",
#   # To have new columns added without asking, remove the # from the next line.
#   # "DDL INCLUDE OPTYPE ADD_COLUMN EVENTACTIONS (LOG, APPLY)",
#   # Any other change stops the sink until you settle it. `tailrace ddl list` shows what waits.
#   "{DEFAULT_SINK_RULE}",
# ]

# [sink.snowflake]
# account = "myorg-myaccount"
# user = "TAILRACE"
# private_key_file = "rsa_key.p8"
# warehouse = "LOAD"
# database = "RAW"
"#
    )
}
