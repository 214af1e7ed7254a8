//! The `--database` option, which several commands share.

use clap::{Args, builder::NonEmptyStringValueParser};

use crate::model::Databases;

#[derive(Args)]
pub struct Chosen {
    /// With `databases`: only this one, or those that match a pattern such as 'eu_*'. May be repeated
    #[arg(long = "database", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    names: Vec<String>,
}

impl From<Chosen> for Databases {
    fn from(chosen: Chosen) -> Databases {
        Databases(chosen.names)
    }
}
