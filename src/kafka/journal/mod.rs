//! In-memory views of the internal topics.
//!
//! A [`Journal`] reads a topic from its beginning, folds the records into a value, and keeps that value up to date on
//! a background thread. Each topic has a file here that says how it is decoded and folded.
//!
//! The control and commands topics are never trimmed. Their journals keep only what is still needed, and start from a
//! [`summary`], so that neither memory nor start-up time grows with the pipeline's age.

mod archive;
mod checkpoints;
mod commands;
mod control;
mod control_log;
mod follower;
mod summarizer;
mod summary;

pub use checkpoints::{Published, checkpoints};
pub use commands::{
    commands, send_command, send_commands, send_narrowed, send_service_command, send_service_command_for,
};
pub use control::control;
pub use control_log::ControlLog;
pub use follower::{Journal, Metadata, follow};
pub use summarizer::with_summaries;
