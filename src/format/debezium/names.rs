//! The names of Debezium's topics, schemas, fields and headers.

use crate::{
    config::{Debezium, debezium::NameAdjustment},
    model::TableName,
};

const LONGEST_TOPIC_NAME: usize = 249;

pub fn table_topic(config: &Debezium, database: &str, table: &TableName) -> String {
    let name = format!("{}.{database}.{}.{}", config.topic_prefix, table.schema, table.name);
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let mut legal = replace_units(&name, |_, c| is_legal(c), |_| "_".to_owned());
    legal.truncate(LONGEST_TOPIC_NAME);
    legal
}

pub fn transaction_topic(config: &Debezium) -> String {
    format!("{}.transaction", config.topic_prefix)
}

pub fn heartbeat_topic(config: &Debezium) -> String {
    format!("__debezium-heartbeat.{}", config.topic_prefix)
}

/// The headers of rows and schema changes. `run` identifies this start of the source.
pub fn context_headers(config: &Debezium, run: i64) -> Vec<(String, Vec<u8>)> {
    let run = uuid::Uuid::from_u64_pair(run as u64, run.swap_bytes() as u64).to_string();
    let all = [
        ("connectorLogicalName", &*config.topic_prefix),
        ("taskId", "0"),
        ("connectorName", "sqlserver"),
        ("runId", &run),
    ];
    let header = |(name, value): (&str, &str)| (format!("__debezium.context.{name}"), value.into());
    all.into_iter().filter(|_| config.extended_headers).map(header).collect()
}

pub fn schema_name(name: &str, mode: NameAdjustment) -> String {
    adjust(name, mode, |index, c| c == '.' && index > 0)
}

pub fn field_name(name: &str, mode: NameAdjustment) -> String {
    adjust(name, mode, |_, _| false)
}

pub fn is_avro_name(name: &str) -> bool {
    adjust(name, NameAdjustment::Avro, |_, _| false) == name
}

fn adjust(name: &str, mode: NameAdjustment, also_keeps: impl Fn(usize, char) -> bool) -> String {
    let keeps = |index, c: char| c.is_ascii_alphabetic() || c.is_ascii_digit() && index > 0 || also_keeps(index, c);
    match mode {
        NameAdjustment::None => name.to_owned(),
        NameAdjustment::Avro if name.starts_with(|c: char| c.is_ascii_digit()) => {
            adjust(&format!("_{name}"), mode, also_keeps)
        }
        NameAdjustment::Avro => replace_units(name, keeps, |_| "_".to_owned()),
        NameAdjustment::AvroUnicode => {
            replace_units(name, keeps, |unit| format!("_u{}{unit:x}", if unit < 0x100 { "00" } else { "" }))
        }
    }
}

/// Java counts in UTF-16, so a character beyond its basic plane is replaced twice.
fn replace_units(name: &str, keeps: impl Fn(usize, char) -> bool, replacement: impl Fn(u16) -> String) -> String {
    let replace = |(index, unit): (usize, u16)| match char::from_u32(unit.into()).filter(|c| keeps(index, *c)) {
        Some(kept) => kept.to_string(),
        None => replacement(unit),
    };
    name.encode_utf16().enumerate().map(replace).collect()
}
