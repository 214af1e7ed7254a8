//! The arguments of `tailrace erase`.

use clap::Args;

use super::{databases::Chosen, process};
use crate::{
    config::Pipeline,
    model::{Pattern, Result},
    ops::erase::{Options, erase},
};

#[derive(Args)]
#[command(
    after_help = "Delete the row in SQL Server first. Its flagged row, its history and its appended events then go from \
every target,
and no replay brings them back.

Examples:
  tailrace erase Sales.Customer --key CustomerID=42
  tailrace erase Sales.OrderLine --key OrderID=7 --key Line=2 --purge"
)]
pub struct Arguments {
    /// The source table, as SCHEMA.TABLE, or a pattern for several with the same key
    table: Pattern,
    /// One column of the row's key, with its value. Repeat it for each column
    #[arg(long, required = true, value_name = "COLUMN=VALUE", value_parser = column_and_value)]
    key: Vec<(String, String)>,
    #[command(flatten)]
    databases: Chosen,
    /// Also delete the row's events from Kafka, with all earlier records of their partition
    #[arg(long)]
    purge: bool,
    /// Erase the row although the source has published no delete of it
    #[arg(long)]
    force: bool,
}

impl Arguments {
    pub async fn run(self, pipeline: &Pipeline) -> Result<()> {
        let Arguments { table, key, databases, purge, force } = self;
        erase(pipeline, &table, &Options { key, databases: databases.into(), purge, force }, process::explain).await
    }
}

fn column_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (column, value) = text.split_once('=').ok_or("write COLUMN=VALUE, such as CustomerID=42")?;
    Ok((column.trim().to_owned(), value.to_owned()))
}
