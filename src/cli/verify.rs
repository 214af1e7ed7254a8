//! The arguments of `tailrace verify`.

use std::time::Duration;

use clap::Args;

use super::{
    databases::Chosen,
    process::{explain, print},
};
use crate::{
    config::Pipeline,
    model::{Pattern, Result},
    ops::{
        binding,
        verify::{self, Options},
    },
};

#[derive(Args)]
#[command(after_help = "It exits 4 if rows differ.

Examples:
  tailrace verify
  tailrace verify Sales.Customer --repair
  tailrace verify --sample 1 --json")]
pub struct Arguments {
    /// The table, as SCHEMA.TABLE or a pattern such as 'Sales.*' [default: every table]
    table: Option<Pattern>,
    #[command(flatten)]
    databases: Chosen,
    /// Have the source publish the differing rows again, and wait until the target matches
    #[arg(long)]
    repair: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the values that differ, and not only their keys and columns
    #[arg(long)]
    values: bool,
    /// Compare only this percentage of the rows, chosen at random
    #[arg(long, value_name = "PERCENT", value_parser = fraction)]
    sample: Option<f64>,
    /// Compare only the numbers of rows
    #[arg(long, conflicts_with_all = ["repair", "values", "sample"])]
    counts: bool,
    /// The longest wait for the pipeline to catch up [default: 10m plus the sink's flush_interval]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

fn fraction(percent: &str) -> Result<f64, &'static str> {
    let percent = percent.trim_end_matches('%').parse().ok().filter(|percent| *percent > 0.0 && *percent <= 100.0);
    percent.map(|percent: f64| percent / 100.0).ok_or("expected a percentage above 0 and up to 100, such as 0.5")
}

impl Arguments {
    pub async fn run(self, pipeline: &Pipeline) -> Result<()> {
        let Arguments { table, databases, repair, json, values, sample, counts, wait } = self;
        binding::require_own_source_and_target(pipeline).await?;
        let options = Options { databases: databases.into(), repair, values, counts, sample, wait };
        let report = verify::verify(pipeline, table.as_ref(), options).await?;
        match json {
            true => print(serde_json::to_string(&report).expect("a report is JSON")),
            false => explain(&report.to_string()),
        }
        report.verdict()
    }
}
