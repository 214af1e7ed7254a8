//! Every metric, in one place.

use crate::model::TableName;

pub struct Counter {
    name: &'static str,
    help: &'static str,
}

pub const EVENTS_PUBLISHED: Counter =
    Counter { name: "tailrace_source_events_total", help: "Change events committed to Kafka" };
pub const RELOADS: Counter = Counter { name: "tailrace_source_snapshots_total", help: "Snapshots started" };
pub const TEXT_REPLACED: Counter =
    Counter { name: "tailrace_source_replaced_text_total", help: "Values whose invalid UTF-16 was replaced" };
pub const EVENTS_LOADED: Counter =
    Counter { name: "tailrace_sink_events_total", help: "Change events committed to the target" };
pub const DDL_IGNORED: Counter =
    Counter { name: "tailrace_sink_ignored_ddl_total", help: "Schema changes that the target did not follow" };
pub const DEAD_LETTERS: Counter =
    Counter { name: "tailrace_sink_dead_letters_total", help: "Records sent to the dead-letter topic" };

impl Counter {
    pub fn add(&self, table: &TableName, amount: u64) {
        metrics::counter!(self.name, "table" => table.to_string()).increment(amount);
    }
}

pub fn describe() {
    for counter in [EVENTS_PUBLISHED, RELOADS, TEXT_REPLACED, EVENTS_LOADED, DDL_IGNORED, DEAD_LETTERS] {
        metrics::describe_counter!(counter.name, counter.help);
    }
}
