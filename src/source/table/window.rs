//! Keeps the reads of a whole table within `snapshot_window`.
//!
//! A reload that an operator or a schedule asks for does not start outside the window, so the copy stays whole until
//! then. One that the copy needs, as after a gap, starts at once in order to fix the stream's position, and only its
//! rows wait. Changes are streamed in both cases.

use super::Table;
use crate::model::Result;

impl Table<'_> {
    /// Whether the whole table may be read now. If not, the table's status says that `what` waits.
    pub async fn may_read_all(&mut self, what: &str) -> Result<bool> {
        let Some(window) = self.context.config.snapshot_window else { return Ok(true) };
        let is_open = self.is_window_open().await?;
        if !is_open {
            self.awaited_window = Some(format!(
                "{}: its {what} waits for snapshot_window, {window} by SQL Server's clock",
                self.task.name
            ));
        }
        Ok(is_open)
    }

    pub async fn is_window_open(&self) -> Result<bool> {
        let Some(window) = self.context.config.snapshot_window else { return Ok(true) };
        Ok(window.is_open_at(self.context.clock.local_now_ms(&self.context.server).await?))
    }
}
