//! Creates, inspects and deletes the pipeline's topics and groups, and checks the login's permissions on them.

pub mod acls;
mod creation;
mod removal;
pub mod settings;

pub use creation::{creation_error, ensure_topic, negotiate_spec, try_ensure_topic, validate_topics};
pub use removal::{delete_group, delete_records, delete_topics, list_groups, list_topics};
