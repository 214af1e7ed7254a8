//! The description of a table, a view or a custom query: its columns, its unique indexes and its capture instances.

use crate::{
    lexer::{self, Syntax},
    model::{Column, SqlType, TableName},
    sqlserver::{capture::CaptureInstance, quote},
};

/// A table or view as the listing shows it, without its columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub object_id: i32,
    pub name: TableName,
    /// Its `modify_date` in ticks. Every DDL statement on the table changes it.
    pub modified: i64,
    pub is_view: bool,
    pub has_cdc: bool,
    /// The version at which Change Tracking began, or `None` if the table is not tracked.
    pub tracked_since: Option<i64>,
    /// The object ids of its CDC change tables. Only [`list`](super::list) and [`list_again`](super::list_again) fill
    /// this.
    pub instances: Vec<i32>,
    /// An open transaction has created or altered the table. The other fields then show that transaction's uncommitted
    /// state.
    pub is_locked: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LiveColumn {
    pub id: i32,
    pub name: String,
    pub type_name: String,
    /// `None` for a type that Tailrace cannot read exactly.
    pub sql_type: Option<SqlType>,
    pub collation: Option<String>,
    pub nullable: bool,
    /// CDC stores NULL for a computed column.
    pub computed: bool,
    /// The definition of a computed column, if the login may see it.
    pub formula: Option<Formula>,
    /// The names of the columns that a computed column reads. If its formula is hidden, these are all the stored
    /// columns.
    pub inputs: Vec<String>,
    /// For a column of `add_columns`, which the server does not have, its expression over the row `t`.
    pub added: Option<String>,
    pub is_identity: bool,
    /// The column holds non-Unicode text in a code page other than the database's. CDC [can corrupt such text][known].
    ///
    /// [known]: https://learn.microsoft.com/en-us/sql/relational-databases/track-changes/known-issues-and-limitations
    pub has_own_code_page: bool,
    /// The column uses Always Encrypted. This is never set for a view or a query, since the catalog does not say.
    pub is_encrypted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    pub text: String,
    /// Whether the formula always gives the same value for the same row.
    pub is_deterministic: bool,
}

/// The key of a unique, unfiltered index: each column's id, and whether it is descending.
pub type UniqueIndex = Vec<(i32, bool)>;

#[derive(Clone, Debug)]
pub struct LiveTable {
    pub entry: Entry,
    /// When the description was read, in ticks. Every DDL statement that it reflects committed before then.
    pub described_at: i64,
    /// The SELECT behind a view or a custom query. `None` for a table.
    pub query: Option<String>,
    pub columns: Vec<LiveColumn>,
    /// The unique indexes that have no nullable column, with the primary key first.
    pub unique_indexes: Vec<UniqueIndex>,
    pub has_primary_key: bool,
    pub estimated_rows: u64,
    /// The table was renamed, and another table has taken its old name. The source sets this, not the catalog.
    pub name_taken: bool,
    /// The table's capture instances, oldest first.
    pub instances: Vec<CaptureInstance>,
    /// The clustered index, if it is among `unique_indexes`.
    pub clustered: Option<UniqueIndex>,
    pub versioning: Versioning,
}

/// Whether a table can be read through row versions, and so without row locks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Versioning {
    Never,
    /// Only by a statement that asks for SNAPSHOT isolation.
    OnRequest,
    /// By every statement: the database has READ_COMMITTED_SNAPSHOT or is read-only, or the table is memory-optimized.
    Always,
}

impl Entry {
    /// Whether this may be a work table that an open transaction has created and will drop again. The catalog cannot
    /// tell an uncommitted CREATE from an uncommitted ALTER.
    pub fn may_be_scratch(&self) -> bool {
        self.is_locked && !self.has_cdc && self.tracked_since.is_none()
    }
}

impl LiveTable {
    /// The table's name or its subquery, to go before `AS t` in a FROM clause. The line break ends any `--` comment at
    /// the end of the user's query.
    pub fn relation(&self) -> String {
        match &self.query {
            Some(query) if !self.entry.is_view => format!("({query}\n)"),
            _ => quote::table(&self.entry.name),
        }
    }

    /// Whether to ask for SNAPSHOT isolation when reading the table. A filter with a subquery rules that out, since the
    /// subquery may read another database, which may not allow SNAPSHOT.
    pub fn takes_snapshot_isolation(&self, filter: Option<&str>) -> bool {
        let has_subquery = |filter| lexer::tokens(filter, Syntax::TSQL).any(|token| token.is("SELECT"));
        self.versioning == Versioning::OnRequest && !filter.is_some_and(has_subquery)
    }

    /// The columns of the primary key in order, or none if the table has no usable primary key.
    pub fn primary_key(&self) -> impl Iterator<Item = &LiveColumn> {
        let key = self.unique_indexes.first().filter(|_| self.has_primary_key).into_iter().flatten();
        key.filter_map(|(id, _)| self.column(*id))
    }

    /// The columns that the server has, without those of `add_columns`.
    pub fn own_columns(&self) -> impl DoubleEndedIterator<Item = &LiveColumn> + Clone {
        self.columns.iter().filter(|column| column.added.is_none())
    }

    pub fn has_encrypted_key(&self) -> bool {
        self.primary_key().any(|column| column.is_encrypted)
    }

    pub fn column(&self, id: i32) -> Option<&LiveColumn> {
        self.columns.iter().find(|column| column.id == id)
    }

    /// The column that supplies a published column's values, if it still has the type that was published.
    pub fn source_of(&self, published: &Column) -> Option<&LiveColumn> {
        let sql_type = if published.holds_base_type() { SqlType::Variant } else { published.source_type() };
        self.column(published.source_id()).filter(|column| column.sql_type == Some(sql_type))
    }

    /// The columns that a computed `column` reads.
    pub fn inputs<'a>(&'a self, column: &'a LiveColumn) -> impl Iterator<Item = &'a LiveColumn> {
        column.inputs.iter().filter_map(|name| self.columns.iter().find(|input| input.name == *name))
    }
}

impl LiveColumn {
    /// The column's value in the row `t` of its table.
    pub fn value(&self) -> String {
        self.added.clone().unwrap_or_else(|| format!("t.{}", quote::bracket(&self.name)))
    }

    /// Whether the column has a large-value type, such as `varchar(max)`. A type that cannot be read counts as large.
    pub fn is_large(&self) -> bool {
        self.sql_type.is_none_or(|sql_type| sql_type.is_large())
    }
}
