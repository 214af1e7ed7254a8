//! What the source and the sink share as long-running services: retries, shutdown, status, tokens and certificates.

pub mod allocator;
mod backoff;
mod coalescer;
mod crash;
mod ddl_log;
pub mod process;
mod run;
pub mod status;
mod tasks;
pub mod tls;
pub mod token;
mod turns;

pub use backoff::Backoff;
pub use coalescer::Coalescer;
pub use crash::crash_point;
pub use ddl_log::log_change;
pub use process::now_ms;
pub use run::Run;
pub use status::{State, StatusStore};
pub use tasks::{blocking, joined};
pub use turns::Turns;
