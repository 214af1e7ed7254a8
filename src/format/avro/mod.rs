//! Events as Avro in Confluent's wire format: a zero byte, a four-byte schema id, and the datum.
//!
//! A [`layout`] turns a table's shape into Avro fields and schemas. [`event`] writes and reads the envelope, with
//! [`datum`] for each value. [`decoder`] chooses the layout for a record that is read, and [`control`] handles control
//! events.

pub mod control;
pub mod datum;
pub mod decoder;
pub mod encoding;
pub mod event;
pub mod layout;
pub mod translation;

pub use datum::Malformed;

pub fn write_frame(schema_id: u32, out: &mut Vec<u8>) {
    out.push(0);
    out.extend(schema_id.to_be_bytes());
}

/// Splits a message into its schema id and its datum.
pub fn read_frame(message: &[u8]) -> Result<(u32, &[u8]), Malformed> {
    match message {
        [0, a, b, c, d, datum @ ..] => Ok((u32::from_be_bytes([*a, *b, *c, *d]), datum)),
        _ => Err(Malformed("it is not Confluent-framed Avro")),
    }
}
