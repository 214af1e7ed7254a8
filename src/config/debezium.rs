//! The `[debezium]` section. Its keys are named after the connector's settings, and have the same defaults.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};

use super::scalars::{self, Texts};
use crate::model::debezium::{AddedField, Offset};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Debezium {
    /// The connector's `topic.prefix`. It must differ from the pipeline's `name`.
    #[serde(deserialize_with = "topic_name")]
    pub topic_prefix: String,
    /// The format of values: that of Kafka Connect's JsonConverter, or of Confluent's AvroConverter.
    #[serde(default)]
    pub format: Format,
    /// Whether JSON has `schema` and `payload`, as with the converter's `schemas.enable`.
    #[serde(default = "yes")]
    pub schemas: bool,
    /// The format of keys, if it differs from `format`.
    pub key_format: Option<Format>,
    /// The same as `schemas` for keys, if it differs.
    pub key_schemas: Option<bool>,
    /// Whether a record with no value follows each delete.
    #[serde(default = "yes")]
    pub tombstones_on_delete: bool,
    /// How decimals and money are written.
    #[serde(default)]
    pub decimal_handling_mode: DecimalMode,
    /// How JSON writes a precise decimal, as with the converter's `decimal.format`.
    #[serde(default)]
    pub decimal_format: DecimalFormat,
    /// How dates and times are written.
    #[serde(default)]
    pub time_precision_mode: TimeMode,
    /// How bytes are written.
    #[serde(default)]
    pub binary_handling_mode: BinaryMode,
    /// Adds `sql_variant` columns as strings. Debezium leaves them out.
    #[serde(default)]
    pub sql_variant_as_string: bool,
    /// What to do with a value that its field cannot hold exactly. "write" rounds or drops it, as Debezium does.
    #[serde(default)]
    pub on_lossy_value: OnLossyValue,
    /// Whether characters that Avro does not allow are replaced in the names of schemas.
    #[serde(default)]
    pub schema_name_adjustment_mode: NameAdjustment,
    /// The same for the names of fields.
    #[serde(default)]
    pub field_name_adjustment_mode: NameAdjustment,
    /// Fills each event's `transaction`, and writes BEGIN and END events to `<topic_prefix>.transaction`.
    #[serde(default)]
    pub provide_transaction_metadata: bool,
    /// How often to write to `__debezium-heartbeat.<topic_prefix>`. Never, if absent.
    #[serde(default, deserialize_with = "scalars::optional_duration")]
    pub heartbeat_interval: Option<Duration>,
    /// Whether schema changes are written to the topic `<topic_prefix>`.
    #[serde(default = "yes")]
    pub include_schema_changes: bool,
    /// Whether records have the `__debezium.context.*` headers.
    #[serde(default = "yes")]
    pub extended_headers: bool,
    /// Writes rows in place of envelopes, as the transform ExtractNewRecordState does.
    pub flatten: Option<Flatten>,
    /// Whether new topics of tables with a key are compacted.
    #[serde(default)]
    pub compact: bool,
    /// Whether Tailrace's own events are published too. A sink needs them.
    #[serde(default = "yes")]
    pub own_events: bool,
    /// Whether to go on from where a connector has left the topics. If false, each table starts with a snapshot.
    #[serde(default = "yes")]
    pub take_over: bool,
    /// The connector's stored offset. It is required to take over flattened topics, whose records have no position.
    pub offset: Option<Offset>,
    /// The connector in Kafka Connect's REST API, such as "http://connect:8083/connectors/shop". The source refuses
    /// to start while it is running.
    #[serde(default, deserialize_with = "scalars::optional_url")]
    pub connector_url: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Flatten {
    /// What a delete becomes.
    #[serde(default)]
    pub delete_tombstone_handling_mode: DeleteHandling,
    /// Parts of the envelope to add to each row, such as "op", "source.ts_ms" or "table:origin".
    #[serde(default, deserialize_with = "added_fields")]
    #[schemars(with = "Texts")]
    pub add_fields: Vec<AddedField>,
    /// Goes before the names of those fields.
    #[serde(default = "two_underscores")]
    pub add_fields_prefix: String,
    /// Parts of the envelope to add as headers.
    #[serde(default, deserialize_with = "added_fields")]
    #[schemars(with = "Texts")]
    pub add_headers: Vec<AddedField>,
    /// Goes before the names of those headers.
    #[serde(default = "two_underscores")]
    pub add_headers_prefix: String,
}

/// Defines enums whose first variant is the default.
macro_rules! choices {
    ($($name:ident: $case:literal { $first:ident $(, $other:ident)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = $case)]
        pub enum $name {
            #[default]
            $first,
            $($other,)*
        }
    )*};
}

choices! {
    Format: "snake_case" { Json, Avro }
    DecimalMode: "snake_case" { Precise, Double, String }
    DecimalFormat: "snake_case" { Base64, Numeric }
    TimeMode: "snake_case" { Adaptive, AdaptiveTimeMicroseconds, Connect, Isostring, Microseconds, Nanoseconds }
    BinaryMode: "kebab-case" { Bytes, Base64, Base64UrlSafe, Hex }
    OnLossyValue: "snake_case" { Stop, Write }
    NameAdjustment: "snake_case" { None, Avro, AvroUnicode }
    DeleteHandling: "kebab-case" { Tombstone, Drop, Rewrite, RewriteWithTombstone, DeleteToTombstone }
}

impl Debezium {
    pub fn key_format(&self) -> Format {
        self.key_format.unwrap_or(self.format)
    }
}

fn yes() -> bool {
    true
}

fn two_underscores() -> String {
    "__".to_owned()
}

fn topic_name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let name = String::deserialize(input)?.trim().to_owned();
    match (1..=200).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        true => Ok(name),
        false => {
            Err(D::Error::custom("this begins the names of topics, so use 1 to 200 letters, digits, `.`, `_` and `-`"))
        }
    }
}

/// One string may hold several, with commas between them, as it does for the transform.
fn added_fields<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<AddedField>, D::Error> {
    let all = scalars::texts(input)?.join(",");
    all.split(',').map(str::trim).filter(|it| !it.is_empty()).map(|it| it.parse().map_err(D::Error::custom)).collect()
}
