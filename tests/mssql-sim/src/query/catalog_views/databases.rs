//! The views with a row for each database. An equality on its id or its name spares them the other rows.

use crate::query::{env::Env, relation::Relation};
use crate::store::server::{LAST_SYSTEM_DATABASE, MASTER_ID};
use crate::store::{access::State, database::Database, lock, table::Column};
use crate::types::{Value, value::values};
use std::{rc::Rc, sync::Arc, sync::atomic::Ordering::SeqCst};

type Row = fn(&Env, &Database) -> Option<Vec<Value>>;

/// On Azure SQL Database, `sys.databases` does not number databases as DB_ID and the other views do.
const AZURE_ID_SHIFT: i32 = 10_000;

static VIEWS: [(&str, &str, Row); 3] = [
    (
        "databases",
        "name sysname, database_id int, source_database_id int, create_date datetime, compatibility_level tinyint, \
         collation_name sysname, user_access tinyint, user_access_desc nvarchar(60), is_read_only bit, state tinyint, \
         state_desc nvarchar(60), snapshot_isolation_state tinyint, is_read_committed_snapshot_on bit, \
         is_cdc_enabled bit, log_reuse_wait_desc nvarchar(60)",
        database_row,
    ),
    ("database_recovery_status", "database_id int, recovery_fork_guid uniqueidentifier", |_, it| {
        Some(values![it.id, it.check_online().ok().map(|()| lock(&it.recovery_fork).to_le_bytes().to_vec())])
    }),
    (
        "change_tracking_databases",
        "database_id int, is_auto_cleanup_on bit, retention_period int, retention_period_units tinyint",
        |_, it| {
            let catalog = it.catalog();
            let cleanup = catalog.tracking_cleanup;
            catalog.tracking_version.map(|_| values![it.id, cleanup.automatic, cleanup.period, cleanup.units])
        },
    ),
];

pub fn relation(env: &Rc<Env>, name: &str) -> Option<Relation> {
    let (_, columns, row) = VIEWS.iter().find(|view| env.catalog.same_name(view.0, name))?;
    let (env, columns) = (env.clone(), Column::list(columns, env.catalog.collation));
    let column = |name: &str| columns.iter().find(|column| column.name == name).map(|column| column.id);
    let object_column = column("database_id").filter(|_| !env.globals.on_azure);
    let database_column = column("name").map(|column| (column, env.server.clone()));
    let relation = Relation::new(columns, move |frame, request, visit| {
        let rows: Vec<_> = candidates(&env, request.object).iter().filter_map(|it| row(&env, it)).collect();
        request.offer_all(&rows, frame, visit)
    });
    Some(Relation { object_column, database_column, ..relation })
}

/// A miss gives all, since the statement's collation may equate names that the server's does not.
fn candidates(env: &Env, id: Option<i128>) -> Vec<Arc<Database>> {
    let (databases, own) = (lock(&env.server.databases), env.database.id);
    // On Azure SQL Database, master lists the users' databases, and each of those only itself and master.
    let is_listed = |it: &&Arc<Database>| {
        !env.globals.on_azure || [MASTER_ID, own].contains(&it.id) || (own == MASTER_ID && it.id > LAST_SYSTEM_DATABASE)
    };
    match id.and_then(|id| databases.get(&i32::try_from(id).ok()?)).filter(is_listed) {
        Some(database) => vec![database.clone()],
        None => databases.values().filter(is_listed).cloned().collect(),
    }
}

fn database_row(env: &Env, database: &Database) -> Option<Vec<Value>> {
    let (catalog, state) = (database.catalog(), lock(&database.state).clone());
    if matches!(state, State::Offline) && database.settings().variant.hides_offline && !env.is_sysadmin() {
        return None;
    }
    let ((state, description), single_user) = (state.described(), database.single_user.load(SeqCst) != 0);
    Some(values![
        database.name.as_str(),
        database.id + if env.globals.on_azure && database.id != MASTER_ID { AZURE_ID_SHIFT } else { 0 },
        Value::Null,
        database.created,
        catalog.compatibility_level,
        (state == 0).then(|| catalog.collation.name()),
        single_user,
        if single_user { "SINGLE_USER" } else { "MULTI_USER" },
        catalog.read_only,
        state,
        description,
        catalog.snapshot_isolation,
        catalog.read_committed_snapshot,
        database.cdc().enabled(),
        if lock(&database.log).unread.is_empty() { "NOTHING" } else { "REPLICATION" },
    ])
}
