//! The views in the sys schema.

use super::relation::Relation;
use super::{Binder, cdc_views, env::Env};
use crate::error::{Result, error};
use crate::sql::ast::{Graph, Name, Role};
use crate::store::table::{Column, Index, Nature, Table};
use crate::store::{catalog::Alias, lock, security::Policy, server::TextLimit};
use crate::types::{INT, KINDS, Kind, SYSNAME, Type, Value, value::values};
use std::{cell::OnceCell, rc::Rc};

pub type Rows = Vec<Vec<Value>>;

pub enum Content {
    Whole(fn(&Env) -> Result<Rows>),
    /// The rows about one visible object, whose id is in the column `object_id`.
    PerObject(fn(&Env, &Table) -> Rows),
}

/// Name, columns and rows.
pub type View = (&'static str, &'static str, Content);

pub const SYSNAME_TYPE_ID: i32 = 256;
/// The size of a new database's files.
const FILE_PAGES: i32 = 1024;

macro_rules! object_columns {
    ($more:literal) => {
        concat!("name sysname, object_id int, schema_id int, parent_object_id int, type char(2), type_desc nvarchar(60), create_date datetime, modify_date datetime, is_ms_shipped bit", $more)
    };
}

// After the macro, which they use.
mod databases;
mod rules;
mod storage;

static VIEWS: &[View] = &[
    (
        "database_files",
        "file_id int, type tinyint, name sysname, size int",
        Content::Whole(|env| {
            let log_pages = lock(&env.database.log).used_pages().max(FILE_PAGES);
            Ok(vec![values![1, 0, env.database.name.as_str(), FILE_PAGES], values![2, 1, log_file(env), log_pages]])
        }),
    ),
    (
        "schemas",
        "name sysname, schema_id int",
        Content::Whole(|env| Ok(env.catalog.schemas.iter().map(|(id, name)| values![name.as_str(), *id]).collect())),
    ),
    ("objects", object_columns!(""), Content::PerObject(objects)),
    (
        "tables",
        object_columns!(
            ", max_column_id_used int, is_tracked_by_cdc bit, is_replicated bit, is_memory_optimized bit, is_external bit, temporal_type tinyint, \
             is_filetable bit, is_node bit, is_edge bit"
        ),
        Content::PerObject(tables),
    ),
    (
        "views",
        object_columns!(""),
        Content::PerObject(
            |env, object| {
                if object_type(object).0 == "V " { vec![own_row(env, object)] } else { Vec::new() }
            },
        ),
    ),
    (
        "key_constraints",
        object_columns!(", unique_index_id int"),
        Content::Whole(|env| Ok(visible(env).flat_map(|table| key_constraints(env, table)).collect())),
    ),
    (
        "columns",
        "object_id int, name sysname, column_id int, system_type_id tinyint, user_type_id int, max_length smallint, precision tinyint, scale tinyint, \
         collation_name sysname, is_nullable bit, is_computed bit, is_identity bit, is_sparse bit, is_column_set bit, is_hidden bit, is_masked bit, \
         is_filestream bit, generated_always_type tinyint, encryption_type int, default_object_id int, graph_type int",
        Content::PerObject(columns),
    ),
    (
        "computed_columns",
        "object_id int, name sysname, column_id int, definition nvarchar(max), is_persisted bit",
        Content::PerObject(|env, table| {
            let may_read = env.shows_definition(table);
            let row = |column: &Column| {
                let definition = column.definition.as_deref().filter(|_| may_read);
                values![table.id, column.name.as_str(), column.id, definition, column.persisted]
            };
            table
                .columns
                .iter()
                .filter(|column| column.computed.is_some() && column.role == Role::Plain)
                .map(row)
                .collect()
        }),
    ),
    (
        "types",
        "name sysname, user_type_id int, schema_id int, is_nullable bit, is_user_defined bit, is_assembly_type bit, is_table_type bit, \
         system_type_id tinyint, max_length smallint, precision tinyint, scale tinyint, collation_name sysname",
        Content::Whole(|env| Ok(types(env).iter().map(|ty| type_row(env, ty)).collect())),
    ),
    (
        "indexes",
        "object_id int, name sysname, index_id int, type tinyint, type_desc nvarchar(60), is_unique bit, is_primary_key bit, \
         is_unique_constraint bit, has_filter bit, is_disabled bit, is_hypothetical bit, ignore_dup_key bit, \
         filter_definition nvarchar(max), data_space_id int",
        Content::PerObject(|env, table| indexes(table).map(|index| index_row(env, table, index)).collect()),
    ),
    (
        "index_columns",
        "object_id int, index_id int, index_column_id int, column_id int, key_ordinal tinyint, is_descending_key bit, is_included_column bit",
        Content::PerObject(|_, table| indexes(table).flat_map(|index| index_columns(table, index)).collect()),
    ),
    (
        "database_principals",
        "name sysname, type char(1)",
        Content::Whole(|env| {
            Ok(env
                .catalog
                .security
                .principals
                .iter()
                .map(|it| values![it.name.as_str(), if it.login.is_some() { &b"S"[..] } else { b"R" }])
                .collect())
        }),
    ),
    (
        "server_principals",
        "name sysname",
        Content::Whole(|env| Ok(lock(&env.server.passwords).keys().map(|login| values![login.as_str()]).collect())),
    ),
    (
        "dm_exec_sessions",
        "session_id smallint, login_name sysname, program_name sysname, database_id smallint",
        Content::Whole(sessions),
    ),
    (
        "change_tracking_tables",
        "object_id int, is_track_columns_updated_on bit, min_valid_version bigint, begin_version bigint",
        Content::PerObject(|_, table| {
            table.tracking.iter().map(|it| values![table.id, false, it.min_valid_version, it.begin_version]).collect()
        }),
    ),
    (
        "security_policies",
        "name sysname, object_id int, is_enabled bit",
        Content::Whole(|env| Ok(policies(env).map(|it| values![it.name.as_str(), it.id, it.enabled]).collect())),
    ),
    (
        "security_predicates",
        "object_id int, target_object_id int, predicate_type int",
        Content::Whole(|env| Ok(policies(env).map(|it| values![it.id, it.table, 0]).collect())),
    ),
    (
        "configurations",
        "name nvarchar(35), value sql_variant, value_in_use sql_variant",
        Content::Whole(|env| {
            let TextLimit { configured, in_use } = *lock(&env.server.text_limit);
            Ok(vec![values![TextLimit::NAME, Value::variant(INT, configured), Value::variant(INT, in_use)]])
        }),
    ),
    cdc_views::SCAN_SESSIONS,
    cdc_views::SCAN_ERRORS,
    cdc_views::SERVICES,
];

impl Binder<'_> {
    pub(super) fn catalog_view(&self, name: &Name) -> Result<Relation> {
        if name.last() != "databases" || self.env.globals.on_azure {
            self.env.check_local(name)?;
        }
        if let Some(relation) = databases::relation(&self.env, name.last()) {
            return Ok(relation);
        }
        let view = VIEWS
            .iter()
            .chain(rules::VIEWS)
            .chain(storage::VIEWS)
            .find(|view| self.env.catalog.same_name(view.0, name.last()));
        Ok(relation(
            &self.env,
            view.ok_or_else(|| error(208, format!("Invalid object name '{name}', or one that mssql-sim lacks.")))?,
        ))
    }
}

pub fn relation(env: &Rc<Env>, (name, columns, content): &'static View) -> Relation {
    let (env, columns, all) = (env.clone(), Column::list(columns, env.catalog.collation), OnceCell::new());
    // Constraints are in sys.objects under ids of their own, so a miss there must search everything.
    let has_constraints = *name == "objects";
    let object_column = columns
        .iter()
        .find(|column| column.name == "object_id" && matches!(content, Content::PerObject(_)))
        .map(|column| column.id);
    let relation = Relation::new(columns, move |frame, request, visit| {
        if let (Content::PerObject(rows), Some(id)) = (content, request.object) {
            match env.object_by_id(id) {
                Some(object) => return request.offer_all(&rows(&env, object), frame, visit),
                None if has_constraints => {}
                None => return Ok(true),
            }
        }
        let all = all.get_or_init(|| match content {
            Content::Whole(rows) => rows(&env),
            Content::PerObject(rows) => Ok(visible(&env).flat_map(|object| rows(&env, object)).collect()),
        });
        request.offer_all(all.as_ref().map_err(Clone::clone)?, frame, visit)
    });
    Relation { object_column, ..relation }
}

impl Env {
    pub fn shows_definition(&self, object: &Table) -> bool {
        ["VIEW DEFINITION", "ALTER"].iter().any(|permission| self.allows(permission, Some(object), None))
    }

    pub fn has_type(&self, kind: Kind) -> bool {
        !matches!(kind, Kind::Json | Kind::Vector) || self.database.settings().variant.older_version.is_none()
    }
}

fn visible(env: &Env) -> impl Iterator<Item = &Table> {
    env.objects().map(|object| &**object).filter(|object| env.shows(object))
}

fn policies(env: &Env) -> impl Iterator<Item = &Policy> {
    env.catalog.security.policies.iter().filter(|_| env.allows("VIEW DEFINITION", None, None))
}

pub fn log_file(env: &Env) -> String {
    format!("{}_log", env.database.name)
}

fn sessions(env: &Env) -> Result<Rows> {
    let connections = lock(&env.server.connections);
    let shown = connections.iter().filter(|(id, _)| env.is_sysadmin() || **id == env.globals.session_id);
    Ok(shown.map(|(id, it)| values![*id, it.login.as_str(), it.application.as_str(), it.database_id]).collect())
}

pub fn object_type(object: &Table) -> (&'static str, &'static str) {
    match object.nature {
        Nature::Table => ("U ", "USER_TABLE"),
        _ if object.features.synonym_for.is_some() => ("SN", "SYNONYM"),
        Nature::View(..) => ("V ", "VIEW"),
        Nature::Function => ("IF", "SQL_INLINE_TABLE_VALUED_FUNCTION"),
    }
}

/// For the table itself or for something that belongs to it.
fn object_row(env: &Env, table: &Table, name: Option<&str>, id: i32, (code, description): (&str, &str)) -> Vec<Value> {
    let parent = if id == table.id { 0 } else { table.id };
    values![
        name,
        id,
        env.catalog.schema_id(&table.schema),
        parent,
        code.as_bytes(),
        description,
        table.created,
        table.modified,
        table.shipped
    ]
}

fn own_row(env: &Env, table: &Table) -> Vec<Value> {
    object_row(env, table, Some(&table.name), table.id, object_type(table))
}

fn key_constraints(env: &Env, table: &Table) -> Rows {
    let row = |index: &Index| {
        let kind = if index.primary { ("PK", "PRIMARY_KEY_CONSTRAINT") } else { ("UQ", "UNIQUE_CONSTRAINT") };
        Some([object_row(env, table, index.name.as_deref(), index.constraint?, kind), values![index.id]].concat())
    };
    table.indexes.iter().filter_map(row).collect()
}

fn objects(env: &Env, table: &Table) -> Rows {
    let mut rows = key_constraints(env, table);
    rows.iter_mut().for_each(|row| drop(row.pop()));
    rows.insert(0, own_row(env, table));
    rows.extend(rules::objects(env, table));
    rows
}

fn tables(env: &Env, table: &Table) -> Rows {
    let (captured, features) = (env.cdc.captures(table.id), &table.features);
    let [is_node, is_edge] = [Graph::Node, Graph::Edge].map(|graph| features.graph == Some(graph));
    let kind = values![features.memory_optimized, false, features.temporal_type, false, is_node, is_edge];
    let row = [own_row(env, table), values![table.width - 1, captured, captured], kind].concat();
    table.is_table().then_some(row).into_iter().collect()
}

fn collation_name(ty: Type) -> Option<String> {
    ty.kind.has_collation().then(|| ty.collation.name())
}

fn columns(_: &Env, table: &Table) -> Rows {
    let row = |column: &Column| {
        let ty = column.encrypted.map_or(column.ty, |(_, declared)| declared);
        values![
            table.id,
            column.name.as_str(),
            column.id,
            ty.kind.system_type_id(),
            column.alias.unwrap_or(ty.kind.user_type_id()),
            ty.max_length(),
            ty.precision,
            ty.scale,
            collation_name(ty),
            column.nullable,
            column.computed.is_some() && column.role == Role::Plain,
            column.identity.is_some(),
            column.sparse,
            column.role == Role::ColumnSet,
            column.role.is_hidden(),
            column.masked && table.is_table(),
            false,
            if let Role::Period { is_end, .. } = column.role { 1 + u8::from(is_end) } else { 0 },
            column.encrypted.map(|(kind, _)| kind),
            if column.default.is_some() { table.id + column.id as i32 } else { 0 },
            if let Role::Graph(kind) = column.role { Some(kind) } else { None },
        ]
    };
    table.columns.iter().filter(|_| table.features.synonym_for.is_none()).map(row).collect()
}

/// Every type as an alias. A user's own are hidden from those who have no permission on them.
pub fn types(env: &Env) -> Vec<Alias> {
    let system = |id, name: &str, ty: Type| Alias {
        id,
        schema: "sys".into(),
        name: name.into(),
        ty: ty.collated(env.catalog.collation),
        nullable: id != SYSNAME_TYPE_ID && ty.kind != Kind::RowVersion,
    };
    let built_in = KINDS[1..]
        .iter()
        .filter(|entry| env.has_type(entry.0))
        .map(|entry| system(entry.2, entry.1, Type::of(entry.0)));
    let own = env.catalog.aliases.iter().filter(|_| env.allows("VIEW DEFINITION", None, None)).cloned();
    built_in.chain([system(SYSNAME_TYPE_ID, "sysname", SYSNAME)]).chain(own).collect()
}

fn type_row(env: &Env, alias: &Alias) -> Vec<Value> {
    let ty = alias.ty;
    values![
        alias.name.as_str(),
        alias.id,
        env.catalog.schema_id(&alias.schema),
        alias.nullable,
        alias.id > SYSNAME_TYPE_ID,
        ty.kind.is_clr(),
        false,
        ty.kind.system_type_id(),
        ty.max_length(),
        ty.precision,
        ty.scale,
        collation_name(ty),
    ]
}

fn indexes(table: &Table) -> impl Iterator<Item = &Index> {
    table.indexes.iter().filter(|_| table.is_table())
}

fn index_row(env: &Env, table: &Table, index: &Index) -> Vec<Value> {
    let kind = if index.id == 1 && table.is_columnstore() { 5 } else { index.id.min(2) };
    values![
        table.id,
        index.name.as_deref(),
        index.id,
        kind,
        ["HEAP", "CLUSTERED", "NONCLUSTERED", "CLUSTERED COLUMNSTORE"][kind.min(3) as usize],
        index.unique,
        index.primary,
        index.constraint.is_some() && !index.primary,
        index.filter.is_some(),
        index.disabled,
        false,
        index.ignore_dup_key,
        index.filter.as_ref().filter(|_| env.shows_definition(table)).map(|filter| format!("({})", filter.1)),
        table.placement.map_or(1, |placement| placement.scheme),
    ]
}

/// A clustered index lists its columns in table order, so only key_ordinal gives the key's order.
fn index_columns(table: &Table, index: &Index) -> Rows {
    let keys = index.keys.iter().zip(1..).map(|(key, ordinal)| (key.id, ordinal, key.descending));
    let mut columns: Vec<_> = keys.chain(index.included.iter().map(|id| (*id, 0, false))).collect();
    if index.id == 1 {
        columns.sort();
    }
    columns
        .into_iter()
        .zip(1..)
        .map(|((id, ordinal, descending), at)| values![table.id, index.id, at, id, ordinal, descending, ordinal == 0])
        .collect()
}
