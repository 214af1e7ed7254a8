//! Syntax trees. Keywords and the names of built-in functions are in upper case.

mod administration;

pub use administration::{Administration, DatabaseOption, TrackingOption};

use std::{fmt, sync::Arc};

/// The parts of a dotted name. An omitted part is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Name(pub Vec<String>);

impl Name {
    pub fn last(&self) -> &str {
        self.part(0).unwrap_or_default()
    }

    /// Counted from the right.
    pub fn part(&self, back: usize) -> Option<&str> {
        self.0.iter().rev().nth(back).map(String::as_str).filter(|part| !part.is_empty())
    }

    pub fn is_temporary(&self) -> bool {
        self.last().starts_with('#')
    }

    pub fn schema(&self) -> &str {
        self.part(1).unwrap_or("dbo")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.join("."))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TypeName {
    pub name: Name,
    pub arguments: Vec<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Null,
    Default,
    Number(String),
    Money(String),
    Binary(Vec<u8>),
    Text {
        units: Vec<u16>,
        national: bool,
    },
    Variable(String),
    Column(Name),
    Negate(Box<Expr>),
    Arithmetic(char, Box<Expr>, Box<Expr>),
    Cast {
        value: Box<Expr>,
        to: TypeName,
        style: Option<i32>,
        lenient: bool,
    },
    Collate(Box<Expr>, String),
    Case(Vec<(Expr, Expr)>, Box<Expr>),
    /// Methods are named `.NAME` with the object first, static ones `TYPE::NAME`.
    Call(String, Vec<Expr>),
    /// No argument means `*`.
    Aggregate {
        name: String,
        argument: Option<Box<Expr>>,
        distinct: bool,
    },
    Window(Box<WindowCall>),
    Subquery(Box<Query>),
    Compare(Comparison, Box<Expr>, Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    Like {
        value: Box<Expr>,
        pattern: Box<Expr>,
        escape: Option<u16>,
    },
    InQuery(Box<Expr>, Box<Query>),
    Exists(Box<Query>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct WindowCall {
    pub function: String,
    pub argument: Option<Expr>,
    pub partition: Vec<Expr>,
    pub order: Vec<(Expr, bool)>,
    /// For a frame of ROWS from the partition's start, how many rows before the current one it ends.
    pub rows_until: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// Joined by UNION ALL, or by UNION if `distinct`.
    pub branches: Vec<Select>,
    pub distinct: bool,
    /// Each with whether it descends.
    pub order: Vec<(Expr, bool)>,
    pub offset: Option<Expr>,
    pub fetch: Option<Expr>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Select {
    pub distinct: bool,
    pub top: Option<Expr>,
    pub items: Vec<Item>,
    pub from: Vec<Source>,
    pub filter: Option<Expr>,
    pub group: Vec<Expr>,
    pub having: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Star(Option<String>),
    Value(Expr, Option<String>),
    Assign(String, Expr),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub rows: Rows,
    pub alias: Option<String>,
    pub column_aliases: Vec<String>,
    pub hints: Vec<&'static str>,
    pub outer: bool,
    pub apply: bool,
    pub on: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rows {
    Named(Name),
    Variable(String),
    Function(Name, Vec<Expr>),
    Derived(Box<Query>),
    Values(Vec<Vec<Expr>>),
    ChangeTable(Name, Expr),
}

#[derive(Clone, Debug, Default)]
pub struct ColumnDefinition {
    pub name: String,
    pub ty: Option<TypeName>,
    pub collation: Option<String>,
    pub nullable: Option<bool>,
    pub identity: Option<(i128, i128)>,
    pub default: Option<DefaultDefinition>,
    pub with_values: bool,
    pub computed: Option<Expr>,
    /// `computed` as it was written.
    pub definition: Option<String>,
    pub persisted: bool,
    pub sparse: bool,
    pub masked: bool,
    pub role: Role,
    /// As in sys.columns: 1 is deterministic, and 2 randomized.
    pub encryption: Option<u8>,
}

/// What sets a column apart from those that users fill.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Plain,
    /// With its graph_type.
    Graph(u8),
    ColumnSet,
    /// A sparse column of a table that has a column set.
    InColumnSet,
    Period {
        is_end: bool,
        hidden: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Graph {
    Node,
    Edge,
}

/// `ON scheme (column)`.
#[derive(Clone, Debug)]
pub struct Place {
    pub scheme: String,
    pub column: String,
}

#[derive(Debug)]
pub enum Partitioning {
    CreateFunction {
        ty: TypeName,
        is_right: bool,
        boundaries: Vec<Expr>,
    },
    MoveBoundary {
        splits: bool,
        boundary: Expr,
    },
    DropFunction,
    /// With its function's name.
    CreateScheme(String),
    NextUsed,
    DropScheme,
}

#[derive(Debug)]
pub enum IndexWork {
    /// Of one partition, or of all.
    Rebuild(Option<Expr>),
    Reorganize,
    Disable,
}

#[derive(Clone, Debug)]
pub struct DefaultDefinition {
    pub name: Option<String>,
    pub value: Expr,
}

#[derive(Clone, Debug, Default)]
pub struct IndexDefinition {
    pub name: Option<String>,
    pub columns: Vec<(String, bool)>,
    pub included: Vec<String>,
    /// With its text.
    pub filter: Option<(Expr, String)>,
    pub ignore_dup_key: bool,
    pub place: Option<Place>,
    pub clustered: Option<bool>,
    pub unique: bool,
    pub primary: bool,
    pub constraint: bool,
}

/// What a foreign key does to the children of a deleted or updated row, numbered as in the catalog.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "NO ACTION is its name in T-SQL")]
pub enum Action {
    NoAction,
    Cascade,
    SetNull,
    SetDefault,
}

#[derive(Debug)]
pub struct ForeignKeyDefinition {
    pub name: Option<String>,
    pub columns: Vec<String>,
    pub parent: Name,
    /// Empty for the parent's primary key.
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
    pub not_for_replication: bool,
}

/// What fires a trigger, numbered as in the catalog.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Insert = 1,
    Update,
    Delete,
}

#[derive(Clone, Debug)]
pub struct TriggerDefinition {
    pub name: String,
    pub instead_of: bool,
    pub events: Vec<Event>,
    pub body: Arc<[Statement]>,
    /// The statement that made it.
    pub text: String,
    pub not_for_replication: bool,
}

#[derive(Debug, Default)]
pub struct Elements {
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<IndexDefinition>,
    pub defaults: Vec<(String, DefaultDefinition)>,
    pub foreign_keys: Vec<ForeignKeyDefinition>,
    /// WITH NOCHECK: the rows that are there need not meet them.
    pub unchecked: bool,
    /// Each with its name, if it was given one.
    pub checks: Vec<(Option<String>, Expr)>,
    pub place: Option<Place>,
    pub graph: Option<Graph>,
    pub memory_optimized: bool,
    pub history_table: Option<Name>,
}

#[derive(Debug)]
pub enum Alteration {
    Add(Elements),
    AlterColumn(Box<ColumnDefinition>),
    Mask(String, bool),
    DropColumns(Vec<String>, bool),
    DropConstraints(Vec<String>, bool),
    ChangeTracking(bool),
    Switch {
        from: Option<Expr>,
        target: Name,
        to: Option<Expr>,
    },
    /// Of one partition, or of all.
    Rebuild(Option<Expr>),
    /// With no names, all of them.
    EnableConstraints {
        names: Option<Vec<String>>,
        enabled: bool,
        checked: bool,
    },
    EnableTriggers(Option<Vec<String>>, bool),
}

#[derive(Debug)]
pub enum GrantTarget {
    Database,
    Schema(String),
    Object(Name, Vec<String>),
}

#[derive(Debug)]
pub struct Declaration {
    pub name: String,
    pub ty: TypeName,
    pub value: Option<Expr>,
}

/// The table that an UPDATE, a DELETE or a MERGE changes.
#[derive(Debug)]
pub struct Target {
    pub name: Name,
    pub alias: Option<String>,
}

#[derive(Debug)]
pub struct Merge {
    pub table: Target,
    pub using: Source,
    pub on: Expr,
    /// Each with its further condition.
    pub clauses: Vec<(Option<Expr>, MergeAction)>,
}

#[derive(Debug)]
pub enum MergeAction {
    Update(Vec<(String, Expr)>),
    Delete,
    Insert(Vec<String>, Vec<Expr>),
}

/// What announces a bulk load. The rows follow in a message of their own.
#[derive(Clone, Debug)]
pub struct BulkInsert {
    pub table: Name,
    pub columns: Vec<(String, TypeName)>,
    pub keep_nulls: bool,
    pub check_constraints: bool,
    pub fire_triggers: bool,
}

#[derive(Debug)]
pub enum Statement {
    Select(Query),
    Insert { table: Name, columns: Vec<String>, rows: Rows },
    Update { table: Target, top: Option<Expr>, set: Vec<(String, Expr)>, filter: Option<Expr> },
    Delete { table: Target, top: Option<Expr>, filter: Option<Expr> },
    Merge(Box<Merge>),
    InsertBulk(BulkInsert),
    Declare(Vec<Declaration>),
    DeclareTable(String, Elements),
    // Appends the results of a SELECT or an EXEC to a table variable.
    FillTable(String, Box<Statement>),
    Assign(String, Expr),
    SetOption(String, String),
    IdentityInsert(Name, bool),
    If(Expr, Box<Statement>, Option<Box<Statement>>),
    While(Expr, Box<Statement>),
    Block(Vec<Statement>),
    Try(Vec<Statement>, Vec<Statement>),
    WaitFor(Expr),
    Throw(Vec<Expr>),
    Execute { procedure: Name, arguments: Vec<(Option<String>, Expr)>, status: Option<String> },
    Begin,
    Commit,
    Rollback,
    RollbackTo(String),
    Save(String),
    Use(String),
    Define(Definition),
    Administer(Administration),
}

/// Statements that change one database's catalog, inside a transaction.
#[derive(Debug)]
pub enum Definition {
    CreateSchema(String),
    DropSchema(String, bool),
    CreateType(Name, TypeName, bool),
    CreateTable(Name, Elements),
    CreateView(Name, Vec<String>, Arc<Query>, String),
    /// With the statement's text, for CDC's history.
    AlterTable(Name, Alteration, String),
    DropTables(Vec<Name>, bool),
    Truncate(Name),
    CreateIndex(Name, IndexDefinition),
    DropIndex(Name, String, bool),
    /// Of one index, or of all.
    AlterIndex(Name, Option<String>, IndexWork),
    /// With the first and last numbers of each range.
    TruncatePartitions(Name, Vec<(Expr, Expr)>),
    /// About the function or the scheme of this name.
    Partitioning(String, Partitioning),
    CreateSynonym(Name, Name),
    /// A master key or a column encryption key, of which only clients make use.
    CreateColumnKey,
    /// An inline function that returns a table, with its parameters' names.
    CreateFunction(Name, Vec<String>, Arc<Query>),
    CreatePolicy {
        name: Name,
        function: Name,
        columns: Vec<String>,
        table: Name,
        enabled: bool,
    },
    DropPolicy(Name),
    CreateTrigger(Name, TriggerDefinition),
    DropTrigger(Name, bool),
    CreatePrincipal {
        name: String,
        login: Option<String>,
    },
    DropPrincipal(String, bool),
    Membership {
        role: String,
        member: String,
        add: bool,
    },
    /// `allow` is true for GRANT, false for DENY and None for REVOKE.
    Permit {
        allow: Option<bool>,
        permissions: Vec<String>,
        target: GrantTarget,
        principal: String,
    },
}
