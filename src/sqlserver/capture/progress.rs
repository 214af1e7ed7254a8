//! How far the capture job has come, and whether it is still running.
//!
//! The job commits the changes of all tables together with their LSNs. So every change table is complete up to the
//! highest captured LSN, the *head*. A reader must fetch the head first, and read no further than that.

use crate::{
    model::{Lsn, Result, cursor::Anchor, value::TICKS_PER_MILLISECOND},
    sqlserver::{Row, Server, Statement},
};

/// The head of a database in which nothing has been captured yet.
pub const NO_COMMIT: Anchor = Anchor { lsn: Lsn::ZERO, local_ticks: 0 };

/// Returns the head with its commit time, or `None` if nothing has been captured yet. Also returns whether `earlier`
/// still maps to the same commit time, which stops being so after a restore or after cleanup has passed it.
pub async fn head(server: &Server, earlier: Option<Anchor>) -> Result<(Option<Anchor>, bool)> {
    let sql = "DECLARE @max binary(10) = sys.fn_cdc_get_max_lsn(); \
         SELECT @max, sys.fn_cdc_map_lsn_to_time(@max), sys.fn_cdc_map_lsn_to_time(CAST(@P1 AS binary(10)))";
    let row = server.row(Statement::new(sql, [earlier.map_or(Lsn::ZERO, |earlier| earlier.lsn).into()])).await?;
    let head = row.get::<Option<Lsn>>(0)?.zip(row.get(1)?).map(|(lsn, local_ticks)| Anchor { lsn, local_ticks });
    server.require_lsn(head.map_or(Lsn::ZERO, |head| head.lsn));
    Ok((head, row.get::<Option<i64>>(2)? == earlier.map(|earlier| earlier.local_ticks)))
}

/// What the server shows of the capture job. All times are in ticks.
pub struct JobActivity {
    pub now: i64,
    /// `None` if the login may not see the job's log scans, or if this is a secondary.
    pub scans: Option<Scans>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Scans {
    /// When a scan last succeeded.
    pub last_ended: Option<i64>,
    /// A time just before a scan last found nothing left to capture.
    pub last_empty: Option<i64>,
}

/// A scan's time is a `datetime`, which may have been rounded up. A commit just after the scan would then seem to have
/// been captured by it.
const SCAN_TIME_ERROR: i64 = 5 * TICKS_PER_MILLISECOND;

pub async fn job_activity(server: &Server) -> Result<JobActivity> {
    // A secondary shows no scans, since the job runs on the primary.
    let sql = "SELECT GETDATE(); \
         IF (HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'VIEW DATABASE STATE') = 1 \
         AND CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20)) = N'READ_WRITE') \
         SELECT MAX(end_time), MAX(CASE WHEN tran_count = 0 THEN end_time END) \
         FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0 AND error_count = 0";
    let rows = server.rows(sql).await?;
    let scans = |row: &Row| {
        let last_empty = row.get::<Option<i64>>(1)?.map(|ticks| ticks - SCAN_TIME_ERROR);
        Ok(Scans { last_ended: row.get(0)?, last_empty })
    };
    let scans = rows.get(1).map(scans).transpose()?;
    Ok(JobActivity { now: rows[0].get(0)?, scans })
}
