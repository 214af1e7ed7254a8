//! What an operator sees of a pipeline: `status`, metrics, logs and the page.

mod alerts;
mod browser;
mod logs;
mod metrics;
mod page;
mod prometheus;
mod status;
