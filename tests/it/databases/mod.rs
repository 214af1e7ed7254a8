//! One pipeline that reads many databases into one set of tables.

mod commands;
mod lifecycle;
mod loading;
mod releases;
mod reloads;
mod servers;
pub mod tenants;
mod transactions;
