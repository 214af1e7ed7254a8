//! Chooses the mode in which a table is read, and reports what keeps that mode from working.

use crate::{
    config::{Overlap, Start, TableOptions},
    model::{
        Error, Result,
        cursor::Mode,
        finding::{Finding, record},
    },
    source::selection,
    sqlserver::{
        Server, access, capture,
        catalog::{
            self, Database, LiveColumn, LiveTable,
            features::{self, Obstacles},
        },
        platform::Platform,
        quote, setup, tracking,
        watermark::{Scale, Watermark},
    },
};

/// Whether the table's options allow it to be read through CDC.
pub fn wants_cdc(options: &TableOptions) -> bool {
    options.query.is_none() && options.mode().is_none_or(Mode::is_cdc)
}

/// Chooses the table's mode, and adds a finding for whatever keeps it from working. If the pipeline file sets no
/// `mode`, the table keeps `so_far`, since a change costs a reload. If no mode can work yet, returns the one that the
/// findings' statements would turn on.
pub async fn choose(
    server: &Server,
    database: &Database,
    live: &LiveTable,
    options: &TableOptions,
    so_far: Option<Mode>,
    findings: &mut Vec<Finding>,
) -> Result<Mode> {
    let entry = &live.entry;
    let turned_on = [(Mode::Cdc, entry.has_cdc), (Mode::ChangeTracking, entry.tracked_since.is_some())];
    let mut available = turned_on.into_iter().filter(|(_, on)| *on).map(|(mode, _)| mode);
    let kept = so_far.filter(|mode| matches!(mode, Mode::Cdc | Mode::ChangeTracking));
    let by_default = available.clone().find(|mode| Some(*mode) == kept).or(available.next()).or(kept);
    let chosen = options.mode().or(by_default);
    let polled = || {
        format!(
            "mode = \"watermark\" with a column that grows on every write ({}), or mode = \"full_refresh\"",
            watermark_candidates(live)
        )
    };
    if live.query.is_some() && !matches!(chosen, Some(Mode::Watermark | Mode::FullRefresh)) {
        findings.push(Finding::problem(format!("a view or a query has no changes to read. Set {}", polled())));
        return Ok(Mode::FullRefresh);
    }
    let lacks_cdc = database.server_info.platform == Platform::Express;
    let obstacles = match chosen.is_none_or(|mode| is_turned_off(live, mode)) {
        true => features::obstacles(server, live).await?,
        false => Obstacles::default(),
    };
    let mode = chosen.unwrap_or(if lacks_cdc || obstacles.to_cdc.is_some() { Mode::ChangeTracking } else { Mode::Cdc });
    let obstacle = if mode.is_cdc() { obstacles.to_cdc } else { obstacles.to_tracking };
    let problem = match (mode, obstacle) {
        (Mode::Cdc | Mode::NetChanges, _) if lacks_cdc => {
            Some(Finding::problem("Express has no CDC. Choose another mode"))
        }
        (_, Some(what)) => {
            let feature = match (chosen, mode) {
                (None, _) => "CDC or Change Tracking",
                (_, Mode::ChangeTracking) => "Change Tracking",
                _ => "CDC",
            };
            Some(Finding::problem(format!("{what} cannot have {feature}. Choose another mode")))
        }
        (Mode::Cdc | Mode::NetChanges, None) => cdc_problem(server, database, live, options, mode).await?,
        (Mode::ChangeTracking, None) => {
            let problem = tracking_problem(server, database, live, options).await;
            record(findings, problem)?.flatten()
        }
        (Mode::Watermark, None) => {
            record(findings, watermark_problem(database, live, options))?.flatten().map(Finding::problem)
        }
        (Mode::FullRefresh, None) => None,
    };
    if let Some(mut problem) = problem {
        if let Some(what) = obstacles.to_cdc.filter(|_| chosen.is_none() && obstacle.is_none()) {
            problem.text = format!("{what} cannot have CDC, and {}", problem.text);
        }
        let offers_others = chosen.is_none() || obstacle.is_some();
        if offers_others && mode.is_cdc() && obstacles.to_tracking.is_none() {
            let tracking = enable_tracking(database, live).join(" ");
            problem = problem.or(match entry.tracked_since {
                Some(_) => "set mode = \"change_tracking\"".to_owned(),
                None => format!("for mode = \"change_tracking\", which is off too:\n    {tracking}"),
            });
        }
        findings.push(if offers_others { problem.or(format!("set {}", polled())) } else { problem });
    }
    let start_fits = match options.start {
        Start::Snapshot => true,
        Start::Now => mode != Mode::FullRefresh,
        Start::After(_) => mode.is_cdc(),
        Start::AfterVersion(_) => mode == Mode::ChangeTracking,
    };
    if !start_fits && so_far.is_none() {
        findings.push(Finding::problem(format!("`start` is not a valid position for the mode {mode}")));
    }
    Ok(mode)
}

/// Whether `mode` needs CDC or Change Tracking, and that is turned off for the table.
pub fn is_turned_off(live: &LiveTable, mode: Mode) -> bool {
    mode.is_cdc() && !live.entry.has_cdc || mode == Mode::ChangeTracking && live.entry.tracked_since.is_none()
}

async fn cdc_is_off(server: &Server, database: &Database, live: &LiveTable) -> Result<Finding> {
    let enable = setup::enable_cdc(live, database.server_info.platform);
    Ok(match catalog::has_cdc(server).await? {
        true => Finding::problem("CDC is turned off for this table").with_statements(enable),
        false => Finding::problem(format!("CDC is turned off for the database {}", database.name)).with_statements(
            [
                setup::use_database(&database.name),
                setup::enable_database_cdc(&database.name, database.server_info.platform),
            ]
            .into_iter()
            .chain(enable),
        ),
    })
}

fn enable_tracking(database: &Database, live: &LiveTable) -> Vec<String> {
    let mut statements = vec![setup::ENABLE_DATABASE_TRACKING.to_owned(), setup::enable_tracking(&live.entry.name)];
    // The database's owner has every permission, and the server refuses to grant it one.
    statements.extend((database.server_info.user != "dbo").then(|| grant_tracking(database, live)));
    statements
}

fn grant_tracking(database: &Database, live: &LiveTable) -> String {
    setup::grant_on("VIEW CHANGE TRACKING", &quote::table(&live.entry.name), &database.server_info.user)
}

/// The columns that could be a watermark, the best first. A time counts only if its name says that it follows writes,
/// since most times, such as a date of birth, do not.
pub fn watermark_columns(live: &LiveTable) -> Vec<&LiveColumn> {
    let rank = |column: &LiveColumn| {
        let is_named = |words: &[&str]| words.iter().any(|word| column.name.to_lowercase().contains(word));
        match column.sql_type.and_then(Scale::of)? {
            Scale::RowVersion => Some(0),
            Scale::Integer => column.is_identity.then_some(3),
            Scale::TimeOfDay => None,
            _ if is_named(&["modif", "updat", "chang", "edit", "touch", "written"]) => Some(1),
            _ => is_named(&["creat", "insert", "logged", "stamp"]).then_some(2),
        }
    };
    let mut columns: Vec<&LiveColumn> = live.own_columns().filter(|column| rank(column).is_some()).collect();
    columns.sort_by_key(|column| rank(column));
    columns
}

/// A phrase for a message that lists them.
pub fn watermark_candidates(live: &LiveTable) -> String {
    match &Vec::from_iter(watermark_columns(live).iter().map(|column| column.name.as_str()))[..] {
        [] => "no column looks like one: it has no rowversion, identity, or time of the last write".to_owned(),
        names => format!("`watermark` could be {}", names.join(", ")),
    }
}

async fn cdc_problem(
    server: &Server,
    database: &Database,
    live: &LiveTable,
    options: &TableOptions,
    mode: Mode,
) -> Result<Option<Finding>> {
    let (user, net) = (&database.server_info.user, mode == Mode::NetChanges);
    let Some(instance) = live.instances.last() else {
        if !live.entry.has_cdc {
            return cdc_is_off(server, database, live).await.map(Some);
        }
        // The server hides the capture instance from this login, so the name of its gating role is unknown too.
        let hidden = Finding::problem(format!(
            "this login may not read the table's changes. It needs SELECT on every captured column, and to be in the \
             capture instance's gating role if there is one: ALTER ROLE <role_name in cdc.change_tables> ADD MEMBER {}; \
             for a script that does both, run `tailrace check --sql`",
            quote::bracket(user)
        ));
        return Ok(Some(hidden.after_lookup()));
    };
    let function = if net { capture::net_function(&instance.id) } else { capture::change_function(&instance.id) };
    Ok(Some(if net && !instance.has_net_changes {
        Finding::problem(format!(
            "changes = \"net\" needs a capture instance made with @supports_net_changes = 1, and {} was not",
            instance.id.name
        ))
    } else if net && options.key.is_some() {
        Finding::problem("net changes always use the capture instance's own key. Remove `key`, or read all changes")
    } else if (net || !instance.direct) && !access::has_right(server, &function, "SELECT").await? {
        Finding::problem("this login may not call the table's change function")
            .with_statements([setup::grant_on("SELECT", &function, user)])
    } else {
        return Ok(None);
    }))
}

async fn tracking_problem(
    server: &Server,
    database: &Database,
    live: &LiveTable,
    options: &TableOptions,
) -> Result<Option<Finding>> {
    Ok(Some(if database.is_secondary {
        Finding::problem(
            "Change Tracking cannot be read on a secondary. Connect to the primary, or choose another mode",
        )
    } else if !live.has_primary_key {
        Finding::problem("Change Tracking needs a primary key. Add one, or choose another mode")
    } else if live.entry.tracked_since.is_none() {
        Finding::problem("Change Tracking is turned off for this table")
            .with_statements(enable_tracking(database, live))
    } else if options.key.is_some()
        && selection::configured_key(live, options)?.as_deref() != Some(&selection::primary_key(live))
    {
        Finding::problem("Change Tracking identifies a deleted row only by its primary key. Remove `key`")
    } else if !access::has_right(server, &quote::table(&live.entry.name), "VIEW CHANGE TRACKING").await?
        || tracking::versions(server, live.entry.object_id).await?.is_none()
    {
        Finding::problem("this login may not read the table's changes")
            .with_statements([grant_tracking(database, live)])
    } else {
        return Ok(None);
    }))
}

pub fn watermark(live: &LiveTable, options: &TableOptions) -> Result<Watermark> {
    let name = options.watermark.as_ref().ok_or_else(|| {
        Error::table(format!("mode = \"watermark\" needs `watermark`: {}", watermark_candidates(live)))
    })?;
    let column = selection::find_own(live, "watermark", name)?;
    if selection::is_secret(column, options) {
        return Err(Error::table("the watermark is kept in checkpoints, so it cannot be an excluded or hashed column"));
    }
    Watermark::new(live, column).ok_or_else(|| {
        Error::table(format!(
            "the watermark `{}` is {}, and must be a rowversion, a date, a time or an integer: {}",
            column.name,
            column.type_name,
            watermark_candidates(live)
        ))
    })
}

fn watermark_problem(database: &Database, live: &LiveTable, options: &TableOptions) -> Result<Option<&'static str>> {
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
    Ok(Some(problem))
}
