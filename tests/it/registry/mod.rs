//! The schema registry: its refusals, logins and addresses.

mod absent;
mod addresses;
mod certificates;
mod compatibility;
mod gate;
mod removal;
mod rights;
mod tokens;
