//! The arguments of `tailrace check`.

use clap::Args;
use tracing::info;

use super::{
    databases::Chosen,
    process::{exit, print},
};
use crate::{
    config::Pipeline,
    model::{Kind, Result},
    ops::check,
    redaction::redact,
};

#[derive(Args)]
#[command(after_help = "It exits 1 if a problem blocks the pipeline, with or without --sql.

Examples:
  tailrace check
  tailrace check --sql > for-the-dba.sql")]
pub struct Arguments {
    /// Check only SQL Server, and print the fixes as one script for a DBA
    #[arg(long)]
    pub sql: bool,
    #[command(flatten)]
    databases: Chosen,
}

impl Arguments {
    pub async fn run(self, pipeline: &Pipeline) -> Result<()> {
        let databases = self.databases.into();
        let (text, report) = match self.sql {
            true => check::script(pipeline, &databases).await?,
            false => {
                let report = check::check(pipeline, &databases).await?;
                (report.to_string(), report)
            }
        };
        print(redact(text.trim_end()));
        match report.verdict() {
            // The script is what was asked for, so it must not look as if it had failed.
            Err(blocked) if self.sql && blocked.kind != Kind::Usage => {
                info!(
                    "{blocked}. The script explains each, with the statements for a DBA. Afterwards, run `tailrace check`"
                );
                exit(blocked.exit_code())
            }
            verdict => verdict,
        }
    }
}
