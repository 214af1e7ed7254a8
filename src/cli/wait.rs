//! The arguments of `tailrace wait`.

use std::time::Duration;

use clap::Args;

use super::databases::Chosen;
use crate::{
    config::Pipeline,
    model::{Pattern, Result},
    ops,
};

#[derive(Args)]
#[command(after_help = "It has the sink flush now, and needs only Kafka. It exits 1 if a table is stopped or the time
runs out, and 3 if a table is held at a schema change.

Examples:
  tailrace wait && dbt build
  tailrace wait 'Sales.*' --timeout 10m")]
pub struct Arguments {
    /// The table, as SCHEMA.TABLE or a pattern such as 'Sales.*' [default: every table that the sink loads]
    table: Option<Pattern>,
    #[command(flatten)]
    databases: Chosen,
    /// Fail after this long
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Arguments {
    pub async fn run(self, pipeline: &Pipeline) -> Result<String> {
        ops::wait::wait(pipeline, self.table.as_ref(), self.databases.into(), self.timeout).await
    }
}
