//! The version of the stored formats, and the readers that check it.

use super::{Error, Result};

/// The version written into every stored format: events, control events, checkpoints, commands
/// and the sink's state.
pub const FORMAT: i32 = 1;

/// The version of whatever belongs to a pipeline with `databases`. A release that knows only [`FORMAT`] would take one
/// database's snapshot for the whole table's, so it must refuse these.
pub const SHARED_FORMAT: i32 = 2;

pub fn format_for(is_shared: bool) -> i32 {
    if is_shared { SHARED_FORMAT } else { FORMAT }
}

/// Parses a stored JSON document, which error messages call `what`. A document that is unreadable, or that has the
/// format of a later release, stops the process.
pub fn read_stored<T: serde::de::DeserializeOwned>(what: &str, json: &[u8]) -> Result<T> {
    read_record(what, json).map_err(Error::process)
}

/// Like [`read_stored`], for a record of a topic that others may also write to. An unreadable record fails with
/// [`Kind::Table`](super::Kind::Table), so the caller can skip it or stop only its table. A later format still stops
/// the process.
pub fn read_record<T: serde::de::DeserializeOwned>(what: &str, json: &[u8]) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: i32,
    }
    let unreadable = |cause| Error::table(format!("cannot read {what}: {cause}"));
    let Versioned { format } = serde_json::from_slice(json).map_err(unreadable)?;
    if format > SHARED_FORMAT {
        return Err(Error::process(format!(
            "{what} has format {format}, and this release reads up to {SHARED_FORMAT}. Upgrade Tailrace"
        )));
    }
    serde_json::from_slice(json).map_err(unreadable)
}

#[cfg(test)]
mod tests;
