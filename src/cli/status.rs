//! The arguments of `tailrace status`.

use clap::Args;

use super::process::print;
use crate::{
    config::Pipeline,
    kafka::Cluster,
    model::{Error, Result},
    ops::status::{
        self,
        problems::{self, Kind},
    },
};

#[derive(Args)]
#[command(after_help = "Examples:
  tailrace status --json
  tailrace status --check > /dev/null || echo 'look at the pipeline'")]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Exit 1 if anything needs attention, or 3 if that is only a schema change
    #[arg(long)]
    check: bool,
}

impl Arguments {
    pub async fn run(self, pipeline: &Pipeline) -> Result<()> {
        let cluster = Cluster::new(pipeline)?;
        let mut services = status::read(&cluster).await?;
        status::follow_pauses(&cluster, &mut services).await;
        let problems = problems::find(pipeline, &services);
        match self.json {
            true => print(serde_json::json!({"services": services, "problems": problems})),
            false => print(status::describe(&services, &problems)),
        }
        let error = |problem: &problems::Problem| match problem.kind {
            Kind::Held => Error::drift(&problem.summary),
            _ => Error::process(&problem.summary),
        };
        Error::combine(problems.iter().filter(|_| self.check).map(error))
    }
}
