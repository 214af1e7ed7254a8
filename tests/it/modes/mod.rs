//! The ways to read a table other than plain CDC, and the choice of its columns and rows.

mod choosing;
mod computed;
mod configured_keys;
mod exclusion;
mod key_variants;
mod keyless;
mod large_rows;
mod many_tables;
mod net_changes;
mod queries;
mod refresh;
mod schema_changes;
mod selection;
mod servers;
mod shaping;
pub mod support;
mod tracking;
mod value_changes;
mod variant_types;
mod watermark;
mod withholding;
