//! What the encoder does, under `error_allowance`, with a row that it cannot publish.
//!
//! The change is left out, and its key is noted with the batch. The change that corrects or deletes the row still has
//! the bad value in its before image, so that image is dropped, or cut down to the key.

use std::sync::atomic::Ordering;

use super::{Cells, Commit, Encoder, Side};
use crate::{
    format::avro::event::Op,
    model::{
        Result,
        rejected::{self, Fault, Outcome, RejectedRow},
    },
};

impl Encoder {
    /// Fills the image with the row's key alone, and marks it as faulty.
    pub(super) fn keep_only_key(&mut self, side: Side, row: Cells<'_>, fault: Fault) -> Result<()> {
        if !self.plan.may_reject() {
            return Err(self.plan.bad_row(row, &fault));
        }
        self.encode_key(side, row)?;
        match side {
            Side::Before => self.before.fault = Some(Box::new(fault)),
            Side::After => self.after.fault = Some(Box::new(fault)),
        }
        Ok(())
    }

    /// Deals with an event whose images are too large together.
    pub(super) fn emit_oversized(
        &mut self,
        op: Op,
        with_before: bool,
        commit: &Commit,
        row: Cells<'_>,
        fault: &Fault,
    ) -> Result<()> {
        if self.plan.may_reject() && op == Op::Delete {
            self.fill_key(row)?;
        }
        match op {
            _ if self.plan.may_reject() && with_before && self.write_own(op, op == Op::Delete, commit) => Ok(()),
            Op::Delete => Err(self.plan.bad_row(row, fault)),
            _ => self.reject(row, fault),
        }
    }

    /// Leaves out the change whose after image was filled last.
    pub(super) fn reject(&mut self, row: Cells<'_>, fault: &Fault) -> Result<()> {
        let (plan, id) = (&*self.plan, self.plan.row_id(&self.after));
        self.rejected.insert(id);
        if self.rejected.len() > rejected::limit(plan.allowance.unwrap_or(0)) {
            return Err(plan.bad_row(row, fault));
        }
        // A watermark table's checks must notice when the row changes or goes, so it counts as published there.
        if let Some(fields) = &plan.entry_format {
            fields.note_event(&self.after, false, &mut self.events.key_digests);
        }
        let (key, cause) = (plan.show_key(row, plan.source_key()), format!("it {}", fault.problem));
        let seq = self.next_seq.fetch_add(1, Ordering::Relaxed);
        self.events.outcomes.push(Outcome::Rejected(RejectedRow::new(id, key, &cause, seq)));
        Ok(())
    }

    pub(super) fn note_written(&mut self, id: u64) {
        if self.rejected.remove(&id) {
            self.events.outcomes.push(Outcome::Written(id));
        }
    }
}
