//! Schema changes: what the source publishes, what the rules decide, and what reaches the target.

mod actions;
mod events;
mod instances;
mod kinds;
mod retyping;
mod rules;
mod runbook;
mod settling;
mod source_rules;
mod stopping;
mod support;
mod target_drift;
