//! The settings that cannot work together with `[debezium]`.

use super::{Debezium, Pipeline, debezium::Format};
use crate::model::{cursor::Mode, types::TimePrecision};

impl Debezium {
    /// Describes a setting that cannot work with the rest of the file, if there is one.
    pub(super) fn mistake(&self, pipeline: &Pipeline) -> Option<String> {
        let (source, entries) = (pipeline.source.as_ref(), || pipeline.tables.entries().map(|(_, options)| options));
        let has_many_databases = source.is_some_and(|source| source.has_many_databases());
        let problem = match () {
            () if self.topic_prefix == pipeline.name => {
                "`topic_prefix` is the pipeline's `name`, so two formats would share topics. Choose another `name`"
            }
            () if pipeline.registry.is_none() && [self.format, self.key_format()].contains(&Format::Avro) => {
                "Avro needs the registry that the consumers use. Add [registry] with its `url`"
            }
            () if source.is_some_and(|source| source.time_precision != TimePrecision::Exact) => {
                "`time_precision` under [source] would cut digits and offsets off these events too. Remove it"
            }
            () if !self.own_events && pipeline.sink_name().is_some() => {
                "the sink loads Tailrace's own events. Remove `own_events = false`, or [sink]"
            }
            () if !self.own_events && has_many_databases => {
                "with `databases`, positions are stored with Tailrace's own events. Remove `own_events = false`"
            }
            () if !self.own_events && entries().any(|options| options.mode() == Some(Mode::Watermark)) => {
                "a watermark table finds its deletes through Tailrace's own events. Remove `own_events = false`"
            }
            () if self.offset.is_some() && has_many_databases => {
                "`offset` is the position in one database, and [source] has `databases`. Remove it"
            }
            () if self.provide_transaction_metadata && has_many_databases => {
                "BEGIN and END events do not name their database, so they could not be resumed for each of \
                 `databases`. Remove `provide_transaction_metadata`, or use a pipeline for each database"
            }
            () if self.provide_transaction_metadata
                && entries()
                    .any(|it| it.filter.is_some() || it.key.is_some() || it.mode() == Some(Mode::NetChanges)) =>
            {
                "`provide_transaction_metadata` counts every captured change, so its counts would be wrong for a table \
                 with `where`, `key` or net changes. Remove one or the other"
            }
            () => return None,
        };
        Some(format!("[debezium]: {problem}"))
    }
}
