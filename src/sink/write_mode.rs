//! Choosing a table's write mode, and checking that it still fits. A target keeps the mode that it was built with.

use crate::{
    config::{TableOptions, Write},
    model::{Error, Result, Shape, control::ControlEvent, cursor::Mode},
    targets::state::TableState,
};

/// The write mode for a target that is built from `event` on: the configured one, or else the default.
pub fn choose(options: &TableOptions, event: &ControlEvent) -> Write {
    options.write.unwrap_or(match (event.shape.key.is_empty(), event.mode) {
        (false, _) => Write::Merge,
        (true, Mode::FullRefresh) if event.shared.is_none() => Write::Replace,
        (true, mode) if reports_keyless_deletes(mode) => Write::Merge,
        (true, _) => Write::Append,
    })
}

/// Whether a source in this mode says which rows of a table with no key have been deleted.
fn reports_keyless_deletes(mode: Mode) -> bool {
    matches!(mode, Mode::Cdc | Mode::Watermark | Mode::FullRefresh)
}

/// Fails if the write mode cannot keep the rows of many databases apart.
pub fn check_sharing(write: Write, shape: &Shape) -> Result<()> {
    let why = match write {
        _ if !shape.is_shared() => return Ok(()),
        Write::Replace => "one database's refresh would replace the rows of all others",
        Write::Append if shape.key.is_empty() => {
            "without a key, the rows of one database's snapshots cannot be told apart"
        }
        _ => return Ok(()),
    };
    Err(Error::table(format!("many databases share it, and with its `write`, {why}. Leave `write` out")))
}

/// Fails if a new target's write mode needs a key that the table lacks.
pub(super) fn check_key(state: &TableState) -> Result<()> {
    check_sharing(state.write, &state.shape)?;
    let merges_without_key = state.counts_copies() && reports_keyless_deletes(state.mode);
    if state.write.is_keyed() && state.shape.key.is_empty() && !merges_without_key {
        return Err(Error::table("it has no key, which its `write` needs. Set `key`, or leave `write` out"));
    }
    Ok(())
}

/// Fails if the pipeline file asks for another write mode than the target was built with. Given the next control
/// event, it also fails if the target's write mode cannot load the epoch which that event begins.
pub(super) fn check(state: &TableState, options: &TableOptions, event: Option<&ControlEvent>) -> Result<()> {
    event.map_or(Ok(()), |event| check_sharing(state.write, &event.shape))?;
    let hides_deletes = event.is_some_and(|event| event.shape.key.is_empty() && !reports_keyless_deletes(event.mode));
    let is_refresh = event.map(|event| event.mode == Mode::FullRefresh);
    let mismatch = match (state.write, is_refresh, options.write) {
        (Write::Replace, Some(false), _) => "only a full refresh can replace its target",
        (Write::Merge, ..) if hides_deletes => {
            "it has no key now, and its mode does not report which rows were deleted"
        }
        // Each refresh would append the whole table again, which must be asked for explicitly.
        (Write::Append, Some(true), None) => "its target was built by appending",
        (built, _, Some(wanted)) if wanted != built => "its target was built with another `write` mode",
        _ => return Ok(()),
    };
    let remedy = state.table.reload_remedy();
    Err(Error::table(format!("{mismatch}. Set another `target`, or drop the target and {remedy}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::control::ControlKind,
        sink::fixtures::{control, keyless, state_after},
    };

    fn start(mode: Mode) -> ControlEvent {
        ControlEvent { mode, ..control(ControlKind::SnapshotStart, 1, &[0]) }
    }

    #[test]
    fn a_table_is_merged_by_default_unless_it_has_no_key_and_is_refreshed_or_hides_its_deletes() {
        let default = |event| choose(&TableOptions::default(), &event);
        assert_eq!(default(start(Mode::FullRefresh)), Write::Merge);
        assert_eq!(default(keyless(start(Mode::Cdc))), Write::Merge);
        assert_eq!(default(keyless(start(Mode::FullRefresh))), Write::Replace);
        assert_eq!(default(keyless(start(Mode::NetChanges))), Write::Append);
    }

    #[test]
    fn a_target_refuses_another_write_mode_and_a_source_mode_that_it_cannot_follow() {
        let fits = |built, configured, next: ControlEvent| {
            let mut options = TableOptions::default();
            options.write = configured;
            check(&state_after(built, &start(Mode::Cdc)), &options, Some(&next)).is_ok()
        };
        assert!(fits(Write::History, None, start(Mode::Cdc)));
        assert!(!fits(Write::Merge, Some(Write::History), start(Mode::Cdc)));
        assert!(!fits(Write::Replace, None, start(Mode::Cdc)));
        assert!(!fits(Write::Merge, None, keyless(start(Mode::NetChanges))));
        assert!(!fits(Write::Append, None, start(Mode::FullRefresh)));
        assert!(fits(Write::Append, Some(Write::Append), start(Mode::FullRefresh)));
    }
}
