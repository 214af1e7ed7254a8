//! Applies the pipeline file to the catalog: which tables, which columns and which key are replicated.

mod columns;
pub mod origin;
mod shape;
mod tables;
pub mod withholding;

pub use columns::{find_own, is_published, is_secret, is_wanted};
pub use shape::{configured_key, key_is_enforced, key_of, notes, paging, paging_in, primary_key, shape};
pub use tables::{Listing, select_tables};
