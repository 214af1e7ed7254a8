//! Nothing is lost and nothing is doubled, whatever fails. The method is in docs/internals/faults.md.

mod accounts;
mod checker;
mod fault;
mod fleet;
mod injection;
mod ledger;
mod mode;
pub mod network;
pub mod proxy;
mod rig;
mod supervisor;
pub mod trap;
pub mod wire;
mod writer;

mod bank;
mod bill;
mod outages;
mod planted;
mod resuming;
mod rolling;
mod sharing;
mod stalls;
mod start_up;
mod storm;
mod tenants;
