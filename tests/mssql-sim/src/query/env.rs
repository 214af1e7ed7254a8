//! What one statement sees: a snapshot of a database, through one user's permissions.

use crate::cdc::{Cdc, instance::Instance};
use crate::error::{Error, Result, error, fail, unsupported};
use crate::sql::ast::Name;
use crate::store::{
    catalog::Catalog,
    database::Database,
    locks::Locks,
    security::Identity,
    server::{ADMINISTRATOR, Server},
    table::{Nature, Table},
};
use crate::types::collation::Collation;
use crate::types::{SYSNAME, Type};
use std::cell::{Cell, OnceCell};
use std::{collections::HashMap, sync::Arc};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Isolation {
    Uncommitted,
    #[default]
    Committed,
    /// Or serializable. Neither keeps its locks after a statement.
    Repeatable,
    Snapshot,
}

/// The session's state, for the `@@` functions.
#[derive(Clone, Default)]
pub struct Globals {
    pub session_id: i32,
    pub login: String,
    /// To this session the whole server is Azure SQL Database.
    pub on_azure: bool,
    pub row_count: u64,
    pub transaction_count: i32,
    pub last_error: i32,
    pub last_identity: Option<i128>,
    pub lock_timeout: i32,
    pub isolation: Isolation,
    /// Those that the statement in hand must heed.
    pub locks: Locks,
    /// The lagging secondary that it has been routed to.
    pub replica: Option<usize>,
    /// Inside CATCH, the error that led there.
    pub caught: Option<Error>,
}

pub struct Env {
    pub server: Arc<Server>,
    pub database: Arc<Database>,
    pub catalog: Arc<Catalog>,
    /// The session's temporary tables.
    pub temporary: Arc<Catalog>,
    pub cdc: Arc<Cdc>,
    pub who: Identity,
    pub globals: Globals,
    pub on_secondary: bool,
    pub utc_now: i64,
    /// Of the session's database, even where the statement is about a temporary table.
    pub default_collation: Collation,
    pub directory: Directory,
}

/// Objects by id and by folded name. It is built only once a statement has searched often
/// enough to repay that, as one that joins or lists a thousand tables does.
#[derive(Default)]
pub struct Directory {
    searches: Cell<u32>,
    maps: OnceCell<Maps>,
}

#[derive(Default)]
struct Maps {
    by_id: HashMap<i32, Arc<Table>>,
    by_name: HashMap<String, Vec<Arc<Table>>>,
}

impl Env {
    pub fn with_catalog(&self, catalog: Catalog) -> Self {
        Self {
            server: self.server.clone(),
            database: self.database.clone(),
            catalog: catalog.into(),
            temporary: self.temporary.clone(),
            cdc: self.cdc.clone(),
            who: self.who.clone(),
            globals: self.globals.clone(),
            directory: Directory::default(),
            ..*self
        }
    }

    pub fn collation_named(&self, name: &str) -> Result<Collation> {
        if name.eq_ignore_ascii_case("DATABASE_DEFAULT") { Ok(self.default_collation) } else { Collation::named(name) }
    }

    pub fn sysname(&self) -> Type {
        SYSNAME.collated(self.catalog.collation)
    }

    pub fn is_sysadmin(&self) -> bool {
        self.globals.login == ADMINISTRATOR
    }

    pub fn require_owner(&self) -> Result<()> {
        if !self.who.is_owner() {
            fail!(15247, "User does not have permission to perform this action.");
        }
        Ok(())
    }

    pub fn allows(&self, permission: &str, table: Option<&Table>, column: Option<usize>) -> bool {
        table.is_some_and(Table::is_temporary) || self.catalog.security.allows(&self.who, permission, table, column)
    }

    pub fn denied(&self, permission: &str, table: &Table) -> Error {
        error(
            229,
            format!(
                "The {permission} permission was denied on the object '{}', database '{}', schema '{}'.",
                table.name, self.database.name, table.schema
            ),
        )
    }

    pub fn require(&self, permission: &str, table: &Table) -> Result<()> {
        if self.allows(permission, Some(table), None) { Ok(()) } else { Err(self.denied(permission, table)) }
    }

    /// The CDC functions are granted to everybody, and check permissions themselves.
    pub fn shows(&self, object: &Table) -> bool {
        matches!(object.nature, Nature::Function) || self.catalog.security.shows(&self.who, object)
    }

    pub fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.cdc.instances.iter().filter(|instance| self.catalog.tables.contains_key(&instance.source_id))
    }

    pub fn instance(&self, wanted: impl Fn(&Instance) -> bool) -> Option<&Arc<Instance>> {
        self.cdc
            .instances
            .iter()
            .find(|instance| wanted(instance) && self.catalog.tables.contains_key(&instance.source_id))
    }

    pub fn source(&self, instance: &Instance) -> &Table {
        &self.catalog.tables[&instance.source_id]
    }

    /// SELECT on every captured column that still exists, and the gating role.
    pub fn can_read(&self, instance: &Instance) -> bool {
        let source = self.source(instance);
        let mut captured =
            source.columns.iter().filter(|column| instance.columns.iter().any(|other| other.id == column.id));
        self.who.is_owner()
            || (instance.role.as_ref().is_none_or(|role| self.who.is_in(role))
                && captured.all(|column| self.allows("SELECT", Some(source), Some(column.id))))
    }

    pub fn readable_instance(&self, name: &str) -> Option<&Arc<Instance>> {
        self.instance(|instance| self.catalog.same_name(&instance.name, name))
            .filter(|instance| self.can_read(instance))
    }

    /// Whatever the permissions.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.catalog
            .tables
            .values()
            .chain(&self.cdc.system_objects)
            .chain(self.instances().flat_map(|instance| &instance.objects))
    }

    fn maps(&self) -> Option<&Maps> {
        let searches = &self.directory.searches;
        searches.set(searches.get().saturating_add(1));
        (searches.get() > 8).then(|| {
            self.directory.maps.get_or_init(|| {
                let mut maps = Maps::default();
                for object in self.objects() {
                    maps.by_id.insert(object.id, object.clone());
                    maps.by_name.entry(self.catalog.collation.fold(&object.name)).or_default().push(object.clone());
                }
                maps
            })
        })
    }

    pub fn object(&self, name: &Name) -> Option<&Arc<Table>> {
        if name.is_temporary() {
            return self.temporary.table(name);
        }
        let named = |object: &&Arc<Table>| self.catalog.is_named(object, name);
        match self.maps() {
            Some(maps) => maps.by_name.get(&self.catalog.collation.fold(name.last()))?.iter().find(named),
            None => self.objects().find(named),
        }
    }

    pub fn object_by_id(&self, id: i128) -> Option<&Arc<Table>> {
        let id = i32::try_from(id).ok()?;
        let search =
            || self.maps().map_or_else(|| self.objects().find(|object| object.id == id), |maps| maps.by_id.get(&id));
        self.catalog.tables.get(&id).or_else(search).filter(|object| self.shows(object))
    }

    pub fn check_local(&self, name: &Name) -> Result<()> {
        match name.part(2) {
            Some(database) if !self.catalog.same_name(database, &self.database.name) => Err(if self.globals.on_azure {
                beyond_azure_database(name)
            } else {
                unsupported("names in other databases")
            }),
            _ => Ok(()),
        }
    }

    /// A user's table or view.
    pub fn table(&self, name: &Name) -> Result<&Arc<Table>> {
        self.check_local(name)?;
        if name.is_temporary() { &self.temporary } else { &self.catalog }
            .table(name)
            .ok_or_else(|| unknown_object(name))
    }
}

pub fn beyond_azure_database(name: &Name) -> Error {
    let message = "is not supported in this version of SQL Server.";
    error(40515, format!("Reference to database and/or server name in '{name}' {message}"))
}

pub fn unknown_object(name: &Name) -> Error {
    error(208, format!("Invalid object name '{name}'."))
}
