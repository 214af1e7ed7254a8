//! Which way a table is read, and whether that can work for it.

use super::selection;
use crate::{
    config::{Overlap, Start, TableOptions},
    model::{
        Error, Result, TableName,
        cursor::Mode,
        name::{bracket, literal},
    },
    sqlserver::{
        Server,
        catalog::{self, Database, LiveTable},
        tracking,
        watermark::{Scale, Watermark},
    },
};

/// Whether the table is read through CDC if it has that.
pub fn wants_cdc(options: &TableOptions) -> bool {
    options.query.is_none() && options.mode().is_none_or(Mode::is_cdc)
}

/// With `mode` left out, a table keeps the one it has had, since another costs a reload.
pub async fn choose(
    server: &Server,
    database: &Database,
    user: &str,
    live: &LiveTable,
    options: &TableOptions,
    so_far: Option<Mode>,
) -> Result<Mode> {
    let entry = &live.entry;
    let turned_on = [(Mode::Cdc, entry.has_cdc), (Mode::ChangeTracking, entry.tracked_since.is_some())];
    let mut available = turned_on.into_iter().filter(|(_, on)| *on).map(|(mode, _)| mode);
    let kept = so_far.filter(|mode| matches!(mode, Mode::Cdc | Mode::ChangeTracking));
    let by_default = available.clone().find(|mode| Some(*mode) == kept).or(available.next()).or(kept);
    let Some(mode) = options.mode().or(by_default) else {
        return Err(Error::table(choices(server, live).await?));
    };
    let problem = match mode {
        _ if live.query.is_some() && !matches!(mode, Mode::Watermark | Mode::FullRefresh) => {
            Some(choices(server, live).await?)
        }
        Mode::Cdc | Mode::NetChanges => cdc_problem(server, user, live, options, mode).await?,
        Mode::ChangeTracking => tracking_problem(server, database, user, live, options).await?,
        Mode::Watermark => watermark_problem(database, live, options)?,
        Mode::FullRefresh => None,
    };
    let start_fits = match options.start {
        Start::Snapshot => true,
        Start::Now => mode != Mode::FullRefresh,
        Start::After(_) => mode.is_cdc(),
        Start::AfterVersion(_) => mode == Mode::ChangeTracking,
    };
    let problem =
        problem.or((!start_fits && so_far.is_none()).then(|| format!("`start` does not fit the mode {mode}")));
    problem.map_or(Ok(mode), |problem| Err(Error::table(problem)))
}

/// Whether someone may be turning the table's CDC or Change Tracking off and on.
pub fn is_turned_off(live: &LiveTable, mode: Mode) -> bool {
    mode.is_cdc() && !live.entry.has_cdc || mode == Mode::ChangeTracking && live.entry.tracked_since.is_none()
}

async fn enable_cdc(server: &Server, table: &TableName) -> Result<String> {
    let database = catalog::database(server).await?;
    let first = if database.has_cdc {
        String::new()
    } else {
        format!("USE {}; EXEC sys.sp_cdc_enable_db; ", bracket(&database.name))
    };
    let scope = if database.has_cdc { "this table".to_owned() } else { format!("the database {}", database.name) };
    Ok(format!(
        "CDC is turned off for {scope}. Have a DBA run: {first}EXEC sys.sp_cdc_enable_table @source_schema = {}, @source_name = {}, @role_name = NULL;",
        literal(&table.schema),
        literal(&table.name)
    ))
}

fn enable_tracking(table: &TableName) -> String {
    format!(
        "ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON; if that is off, and ALTER TABLE {} ENABLE CHANGE_TRACKING;",
        table.quoted()
    )
}

async fn choices(server: &Server, live: &LiveTable) -> Result<String> {
    let polled = format!(
        "mode = \"watermark\" with a column that grows on every write ({}), or mode = \"full_refresh\"",
        candidates(live)
    );
    Ok(match live.query {
        Some(_) => format!("a view or a query has no changes to read. Set {polled}"),
        None => format!(
            "{}\n  Or for mode = \"change_tracking\", which is off too: {}\n  Or set {polled}",
            enable_cdc(server, &live.entry.name).await?,
            enable_tracking(&live.entry.name)
        ),
    })
}

fn candidates(live: &LiveTable) -> String {
    let could_serve = live.columns.iter().filter(|column| match column.sql_type.and_then(Scale::of) {
        Some(Scale::Integer) => column.is_identity,
        Some(Scale::TimeOfDay) | None => false,
        Some(_) => true,
    });
    let names: Vec<&str> = could_serve.map(|column| column.name.as_str()).collect();
    if names.is_empty() {
        "it has no rowversion, time or identity column".to_owned()
    } else {
        format!("`watermark` could be {}", names.join(", "))
    }
}

async fn cdc_problem(
    server: &Server,
    user: &str,
    live: &LiveTable,
    options: &TableOptions,
    mode: Mode,
) -> Result<Option<String>> {
    let table = &live.entry.name;
    Ok(match live.instances.last() {
        None if !live.entry.has_cdc => Some(enable_cdc(server, table).await?),
        None => Some(format!(
            "this login may not read the table's changes. Have a DBA run: GRANT SELECT ON {} TO {}; \
             and add the user to the capture instance's gating role, if it has one",
            table.quoted(),
            bracket(user)
        )),
        Some(instance) if mode == Mode::NetChanges && !instance.has_net_changes => Some(format!(
            "changes = \"net\" needs a capture instance made with @supports_net_changes = 1, and {} was not",
            instance.id.name
        )),
        Some(_) if mode == Mode::NetChanges && options.key.is_some() => {
            Some("net changes go by the capture instance's own key. Remove `key`, or read all changes".to_owned())
        }
        Some(_) => None,
    })
}

async fn tracking_problem(
    server: &Server,
    database: &Database,
    user: &str,
    live: &LiveTable,
    options: &TableOptions,
) -> Result<Option<String>> {
    let table = &live.entry.name;
    Ok(Some(if database.is_secondary {
        "Change Tracking cannot be read on a secondary. Connect to the primary, or choose another mode".to_owned()
    } else if !live.has_primary_key {
        "Change Tracking needs a primary key. Add one, or choose another mode".to_owned()
    } else if live.entry.tracked_since.is_none() {
        format!("Change Tracking is turned off for this table. Have a DBA run: {}", enable_tracking(table))
    } else if options.key.is_some()
        && selection::configured_key(live, options)?.as_deref() != Some(&selection::primary_key(live))
    {
        "Change Tracking names a deleted row only by its primary key. Remove `key`".to_owned()
    } else if !tracking::may_read(server, table).await?
        || tracking::versions(server, live.entry.object_id).await?.is_none()
    {
        format!(
            "this login may not read the table's changes. Have a DBA run: GRANT SELECT, VIEW CHANGE TRACKING ON {} TO {};",
            table.quoted(),
            bracket(user)
        )
    } else {
        return Ok(None);
    }))
}

pub fn watermark(live: &LiveTable, options: &TableOptions) -> Result<Watermark> {
    let name = options
        .watermark
        .as_ref()
        .ok_or_else(|| Error::table(format!("mode = \"watermark\" needs `watermark`: {}", candidates(live))))?;
    let column = selection::find(live, "watermark", name)?;
    if selection::is_secret(column, options) {
        return Err(Error::table("the watermark is kept in checkpoints, so it cannot be an excluded or hashed column"));
    }
    Watermark::new(live, column).ok_or_else(|| {
        Error::table(format!(
            "the watermark `{}` is {}, and must be a rowversion, a date, a time or an integer: {}",
            column.name,
            column.type_name,
            candidates(live)
        ))
    })
}

fn watermark_problem(database: &Database, live: &LiveTable, options: &TableOptions) -> Result<Option<String>> {
    let problem = match (watermark(live, options)?.scale, options.overlap) {
        (Scale::RowVersion, _) if database.is_secondary => {
            "a secondary cannot tell which rowversions are still uncommitted. Connect to the primary, or choose another column"
        }
        (Scale::Integer, Some(Overlap::Time(_))) => "the `overlap` of an integer watermark is a count, such as 1000",
        (Scale::Date | Scale::Timestamp, Some(Overlap::Values(_))) => {
            "the `overlap` of a time watermark is a length of time, such as \"5m\""
        }
        _ => return Ok(None),
    };
    Ok(Some(problem.to_owned()))
}
