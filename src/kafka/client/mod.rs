//! librdkafka's clients: how they are configured and closed, and what their errors mean.

mod background_drop;
mod batched_lookups;
mod errors;
mod factory;
mod logger;
pub mod metadata;
mod sender;

pub use background_drop::BackgroundDrop;
pub use batched_lookups::{BatchedLookups, MetadataClient};
pub use errors::{ErrorMapper, has_code, is_denial, is_unreadable};
pub use factory::{ClientFactory, FetchOptions};
pub use logger::Logger;
pub use sender::{Record, Sender};

/// How long an ordinary request to a broker may take.
pub const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);
