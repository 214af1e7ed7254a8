//! The arguments of `tailrace replay`.

use std::{collections::BTreeMap, sync::Arc};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use clap::Args;

use super::{databases::Chosen, process, signals::on_signal};
use crate::{
    config::Pipeline,
    model::{Pattern, Result},
    ops::{
        binding,
        replay::{NewTarget, Origin, replay},
    },
};

#[derive(Args)]
#[command(after_help = "Examples:
  tailrace replay Sales.Customer --from beginning
  tailrace replay Sales.Customer --from 2025-03-01T09:00:00Z
  tailrace replay Sales.Customer --from beginning --into CUSTOMER_REBUILT")]
pub struct Arguments {
    /// The source table, as SCHEMA.TABLE or a pattern such as 'Sales.*'
    table: Pattern,
    #[command(flatten)]
    databases: Chosen,
    /// Where to start: `beginning`, offsets such as 0:1500,1:1320, or a time such as 2025-03-01T09:00:00Z
    #[arg(long, value_name = "beginning|PARTITION:OFFSET,...|TIME", value_parser = origin)]
    from: Origin,
    /// Load into a new table, NAME or SCHEMA.NAME, and leave the usual target unchanged
    #[arg(long, value_name = "NAME", value_parser = new_target)]
    into: Option<NewTarget>,
}

impl Arguments {
    pub async fn run(self, pipeline: Arc<Pipeline>) -> Result<()> {
        binding::require_own_target(&pipeline).await?;
        let events = (self.from, self.databases.into());
        replay(pipeline, &self.table, events, self.into, on_signal()?, process::explain).await
    }
}

fn origin(text: &str) -> Result<Origin, String> {
    if text.eq_ignore_ascii_case("beginning") {
        return Ok(Origin::Beginning);
    }
    if let Some(unix_ms) = time(&text.replacen(' ', "T", 1)) {
        return Ok(Origin::Time(unix_ms.max(0)));
    }
    let mut offsets = BTreeMap::new();
    for pair in text.split(',') {
        let numbers = pair.split_once(':').and_then(|(partition, offset)| {
            Some((partition.trim().parse::<usize>().ok()?, offset.trim().parse::<i64>().ok()?))
        });
        let (partition, offset) = numbers
            .ok_or("write `beginning`, offsets such as 0:1500,1:1320, or a time such as 2025-03-01T09:00:00Z")?;
        if offsets.insert(partition, offset).is_some() {
            return Err(format!("partition {partition} is named twice"));
        }
    }
    Ok(Origin::Offsets(offsets))
}

/// Parses a date or a time into Unix milliseconds. One without an offset is taken as UTC.
fn time(text: &str) -> Option<i64> {
    let with_seconds = |clock: &str| {
        let zoned = DateTime::parse_from_str(text, &format!("%Y-%m-%dT{clock}%#z")).map(|at| at.naive_utc());
        zoned.or_else(|_| NaiveDateTime::parse_from_str(text, &format!("%Y-%m-%dT{clock}"))).ok()
    };
    let midnight = || text.parse::<NaiveDate>().ok().map(|day| day.and_time(NaiveTime::MIN));
    Some(["%H:%M:%S%.f", "%H:%M"].into_iter().find_map(with_seconds).or_else(midnight)?.and_utc().timestamp_millis())
}

fn new_target(text: &str) -> Result<NewTarget, String> {
    let exact = |text: &str| text.parse::<Pattern>().ok()?.exact();
    let bare = exact(&format!("any.{text}")).map(|table| NewTarget { schema: None, name: table.name });
    bare.or_else(|| exact(text).map(|table| NewTarget { schema: Some(table.schema), name: table.name }))
        .ok_or_else(|| "write NAME or SCHEMA.NAME, with [brackets] around a part that holds . * or ?".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_the_beginning_offsets_or_a_time() {
        let nine = Ok(Origin::Time(1_740_819_600_000));
        for text in ["2025-03-01T09:00:00Z", "2025-03-01 09:00", "2025-03-01T10:00+01:00", "2025-03-01T09:00:00.000"] {
            assert_eq!(origin(text), nine, "{text}");
        }
        assert_eq!(origin("2025-03-01"), Ok(Origin::Time(1_740_787_200_000)));
        assert_eq!(origin("2:7, 0:15"), Ok(Origin::Offsets([(0, 15), (2, 7)].into())));
        for text in ["", "5", "0:1,0:2", "0:1,", "-1:0", "09:00:00", "2025-02-30", "0:99999999999999999999"] {
            assert!(origin(text).is_err(), "{text}");
        }
    }
}
