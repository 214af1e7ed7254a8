//! Converts the settings that shape the records: converters, modes and transforms.

use serde::de::DeserializeOwned;
use toml::Value;

use super::settings::Settings;
use crate::{
    config::debezium::{BinaryMode, DecimalFormat, DecimalMode, DeleteHandling, NameAdjustment, TimeMode},
    model::debezium::AddedField,
    ops::init::toml_keys::lines,
};

type Keys = Vec<(&'static str, Value)>;

/// Returns the keys of `[debezium]`, and the text of `[debezium.flatten]` if there is to be one.
pub fn convert(settings: &mut Settings) -> (Keys, String) {
    let mut keys = converters(settings);
    let flag = |settings: &mut Settings, name| settings.take_flag(name).map(Value::from);
    let interval = settings.take_as("heartbeat.interval.ms", |ms| ms.parse::<u32>().ok()).filter(|ms| *ms > 0);
    let is_compacted = settings.take("topic.creation.default.cleanup.policy").is_some_and(|policy| policy == "compact");
    let optional = [
        ("tombstones_on_delete", flag(settings, "tombstones.on.delete")),
        ("decimal_handling_mode", choice::<DecimalMode>(settings, "decimal.handling.mode")),
        ("decimal_format", choice::<DecimalFormat>(settings, "value.converter.decimal.format")),
        ("time_precision_mode", choice::<TimeMode>(settings, "time.precision.mode")),
        ("binary_handling_mode", choice::<BinaryMode>(settings, "binary.handling.mode")),
        ("schema_name_adjustment_mode", choice::<NameAdjustment>(settings, "schema.name.adjustment.mode")),
        ("field_name_adjustment_mode", choice::<NameAdjustment>(settings, "field.name.adjustment.mode")),
        ("provide_transaction_metadata", flag(settings, "provide.transaction.metadata")),
        ("heartbeat_interval", interval.map(|ms| format!("{ms}ms").into())),
        ("include_schema_changes", flag(settings, "include.schema.changes")),
        ("extended_headers", flag(settings, "extended.headers.enabled")),
        ("compact", is_compacted.then(|| true.into())),
    ];
    keys.extend(optional.into_iter().filter_map(|(key, value)| Some((key, value?))));
    if keys.iter().any(|(_, value)| matches!(value.as_str(), Some("double" | "connect" | "microseconds"))) {
        settings.remark(
            "The connector's modes round some values. Tailrace stops a table at such a value, unless you set \
             on_lossy_value = \"write\"",
        );
    }
    settings.take_as("snapshot.mode", |mode| ["initial", "when_needed"].contains(&mode).then_some(()));
    (keys, transforms(settings))
}

/// A setting whose value is one that the pipeline file accepts for a `T`.
fn choice<T: DeserializeOwned>(settings: &mut Settings, name: &str) -> Option<Value> {
    settings
        .take_as(name, |text| Some(Value::from(text.to_lowercase())).filter(|it| it.clone().try_into::<T>().is_ok()))
}

fn converters(settings: &mut Settings) -> Keys {
    let [of_keys, of_values] = ["key", "value"].map(|part| {
        let name = format!("{part}.converter");
        let format = settings.take_as(&name, |class| match class {
            "org.apache.kafka.connect.json.JsonConverter" => Some("json"),
            "io.confluent.connect.avro.AvroConverter" => Some("avro"),
            _ => None,
        });
        if format.is_none() {
            settings.remark(format!(
                "The connector has no {name} that Tailrace knows, and may use its worker's. The file assumes \
                 JSON with schemas"
            ));
        }
        let has_schemas = settings.take_flag(&format!("{name}.schemas.enable")).filter(|_| format != Some("avro"));
        // NULL is always written as null.
        settings.take_as(&format!("{name}.replace.null.with.default"), |value| (value == "false").then_some(()));
        (format.unwrap_or("json"), has_schemas.unwrap_or(true))
    });
    let mut keys: Keys = vec![("format", of_values.0.into())];
    keys.extend((!of_values.1).then(|| ("schemas", false.into())));
    keys.extend((of_keys.0 != of_values.0).then(|| ("key_format", of_keys.0.into())));
    keys.extend((of_keys.1 != of_values.1).then(|| ("key_schemas", of_keys.1.into())));
    keys
}

fn transforms(settings: &mut Settings) -> String {
    let mut text = String::new();
    for alias in settings.take_list("transforms") {
        let class = settings.take(&format!("transforms.{alias}.type")).unwrap_or_default();
        if class == "io.debezium.transforms.ExtractNewRecordState" && text.is_empty() {
            text = format!("[debezium.flatten]\n{}\n", lines(&flatten(settings, &format!("transforms.{alias}."))));
        } else {
            settings.remark(format!(
                "The transform `{alias}` ({class}) cannot be carried over. Records will be written without it, with \
                 any values that it hides"
            ));
        }
    }
    text
}

fn flatten(settings: &mut Settings, prefix: &str) -> Keys {
    let name = |setting: &str| format!("{prefix}{setting}");
    // Before Debezium 2.5, two settings did the work of this one.
    let keeps_tombstones = settings.take_flag(&name("drop.tombstones")) == Some(false);
    let older = settings
        .take_as(&name("delete.handling.mode"), |mode| ["drop", "rewrite", "none"].into_iter().find(|it| *it == mode));
    let older = match (older, keeps_tombstones) {
        (None, false) => None,
        (Some("rewrite"), true) => Some("rewrite-with-tombstone"),
        (Some("none"), _) => Some("tombstone"),
        (_, true) => Some("delete-to-tombstone"),
        (same, false) => same,
    };
    let mode = choice::<DeleteHandling>(settings, &name("delete.tombstone.handling.mode")).or(older.map(Value::from));
    let mut keys = Vec::from_iter(mode.map(|mode| ("delete_tombstone_handling_mode", mode)));
    for (setting, key, prefix_key) in
        [("add.fields", "add_fields", "add_fields_prefix"), ("add.headers", "add_headers", "add_headers_prefix")]
    {
        // The transform ignores a field that the envelope lacks, such as another connector's `lsn`.
        let fields: Vec<String> =
            settings.take_list(&name(setting)).into_iter().filter(|it| it.parse::<AddedField>().is_ok()).collect();
        keys.extend((!fields.is_empty()).then(|| (key, fields.into())));
        keys.extend(settings.take_as(&name(&format!("{setting}.prefix")), |prefix| Some((prefix_key, prefix.into()))));
    }
    keys
}
