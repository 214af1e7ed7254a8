//! Builds the SELECT that reads a window of change rows, as all changes or as net changes.

use std::{fmt::Write, time::Duration};

use super::{
    row::{INSERT, INSIDE, OUTSIDE, Trailer},
    window::{reads_directly, window},
};
use crate::{
    model::{Lsn, Result, cursor::Position},
    sqlserver::{
        Server, Statement,
        capture::{CaptureInstance, net_function},
        catalog::{LiveColumn, LiveTable},
        projection::{Projection, condition},
        types,
    },
};

const NO_COMMAND: &str = "CAST(NULL AS int)";

/// What to select from each change row. The window is given separately for each read.
pub struct ChangeQuery {
    pub instance: CaptureInstance,
    pub projection: Projection,
    /// The user's filter, as an expression that gives [`OUTSIDE`], [`INSIDE`] or [`UNSURE`](super::UNSURE).
    pub filter_result: Option<String>,
    pub current: Option<CurrentRow>,
}

/// A join from each change row to the row that has the same key in the source table now. It supplies values that the
/// change table lacks, such as some computed columns.
pub struct CurrentRow {
    join: String,
    /// The change row's key as expressions that compare byte for byte, as Kafka's message keys do, and not by
    /// collation.
    key: String,
}

impl CurrentRow {
    /// `key` pairs each key column with the expression for its value in the change row. `others` are the ids of the
    /// other columns to take from the source table.
    pub fn new(live: &LiveTable, filter: Option<&str>, key: &[(&LiveColumn, String)], others: &[i32]) -> CurrentRow {
        let is_needed =
            |column: &&LiveColumn| others.contains(&column.id) || key.iter().any(|(key, _)| key.id == column.id);
        let columns = live.columns.iter().filter(is_needed);
        let columns: String = columns.map(|column| format!(", {} AS [__${}]", column.value(), column.id)).collect();
        let filter = filter.map(|filter| format!(" WHERE {}", condition(filter))).unwrap_or_default();
        let equal = key.iter().map(|(column, value)| {
            let collation = column.collation.as_ref().map(|collation| format!(" COLLATE {collation}"));
            format!("{} = {value}{}", CurrentRow::reference(column.id), collation.unwrap_or_default())
        });
        let exact_key = key.iter().filter_map(|(column, value)| Some(types::comparable(column.sql_type?, value)));
        CurrentRow {
            join: format!(
                " LEFT JOIN (SELECT 1 AS [__$found]{columns} FROM {} AS t{filter}) AS b ON {}",
                live.relation(),
                equal.collect::<Vec<_>>().join(" AND ")
            ),
            key: exact_key.collect::<Vec<_>>().join(", "),
        }
    }

    /// Refers to a column of the joined row. The column is renamed, since its own name would be ambiguous in a user's
    /// filter or a formula.
    pub fn reference(column_id: i32) -> String {
        format!("b.[__${column_id}]")
    }
}

impl ChangeQuery {
    pub fn trailer(&self) -> Trailer {
        let mut cells = self.projection.end()..;
        let mut cell = |wanted: bool| wanted.then(|| cells.next()).flatten();
        Trailer {
            mask: cell(self.projection.has_large_values()),
            in_filter: cell(self.filter_result.is_some()),
            current: cell(self.current.is_some()),
        }
    }

    /// Builds the statement, with its cells in the order that [`ChangeRow`](super::ChangeRow) reads them.
    fn select(
        &self,
        mut statement: Statement,
        [seqval, command]: [&str; 2],
        source: &str,
        filter: &str,
        order: &[&str],
    ) -> Statement {
        let (time, times) = commit_time(&self.instance);
        let mut trailer = String::new();
        if self.projection.has_large_values() {
            trailer += ", t.[__$update_mask]";
        }
        trailer.extend(self.filter_result.iter().map(|filter_result| format!(", {filter_result}")));
        if let Some(CurrentRow { key, .. }) = &self.current {
            let backward = order.join(" DESC, ");
            let in_filter =
                self.filter_result.as_ref().map(|it| format!(", CASE WHEN {it} = {OUTSIDE} THEN 0 ELSE 1 END"));
            let in_filter = in_filter.unwrap_or_default();
            let _ = write!(
                trailer,
                ", ROW_NUMBER() OVER (PARTITION BY {key}{in_filter} ORDER BY {backward} DESC), b.[__$found]"
            );
        }
        statement.sql = format!(
            "SELECT t.[__$start_lsn], {seqval}, t.[__$operation], {command}, {time}, {}{trailer} \
             FROM {source} AS t{}{times}{filter} ORDER BY {}",
            self.projection.select_list(&mut statement),
            self.current.as_ref().map_or("", |current| &current.join),
            order.join(", ")
        );
        // A statement that reads only the change table keeps no lock on a user's table.
        if self.current.is_none() { statement.with_longest_hold(Duration::MAX) } else { statement }
    }

    /// Every change after `position`, up to and including the commit `through`.
    pub fn all(&self, position: Position, through: Lsn) -> Statement {
        let mut statement = Statement::default();
        let (source, window) = window(&self.instance, position, through, &mut statement);
        let command = reads_directly(&self.instance, position).then_some("t.[__$command_id]");
        let order: Vec<&str> =
            ["t.[__$start_lsn]"].into_iter().chain(command).chain(["t.[__$seqval]", "t.[__$operation]"]).collect();
        let filter = format!(" WHERE {window}");
        self.select(statement, ["t.[__$seqval]", command.unwrap_or(NO_COMMAND)], &source, &filter, &order)
    }

    /// Net changes: one row for each key that changed, with no before image and no order within a commit.
    pub fn net(&self, from: Lsn, through: Lsn) -> Statement {
        let function = net_function(&self.instance.id);
        let source = format!("{function}(CAST(@P1 AS binary(10)), CAST(@P2 AS binary(10)), N'all')");
        let (statement, commit) = (Statement::new("", [from.into(), through.into()]), "t.[__$start_lsn]");
        self.select(statement, [commit, NO_COMMAND], &source, "", &[commit, "t.[__$operation]"])
    }

    /// Whether the window has a change that net changes would get wrong, because publishing it needs its before image:
    ///
    /// - a change that may take a row out of the filter;
    /// - a change row with NULL in part of its key;
    /// - two spellings that SQL Server treats as one key, but that give different message keys, as an accent can.
    ///
    /// `key` pairs each key column with the value of its companion, if it has one. A companion is the normalized form
    /// of a text column that goes in the message key.
    pub async fn needs_before_images(
        &self,
        server: &Server,
        key: &[(String, Option<String>)],
        position: Position,
        through: Lsn,
    ) -> Result<bool> {
        let mut statement = Statement::default();
        let (source, window) = window(&self.instance, position, through, &mut statement);
        let any = format!("SELECT TOP (1) 1 FROM {source} AS t WHERE {window}");
        if let Some(filter_result) = &self.filter_result {
            statement.sql += &format!("{any} AND t.[__$operation] <> {INSERT} AND {filter_result} <> {INSIDE};");
        }
        // Change rows can hold NULL for a column that was added with a default. All existing rows then share that
        // default, so such a column can only be one part of a composite key.
        if key.len() > 1 {
            let lacks: Vec<String> = key.iter().map(|(column, _)| format!("{column} IS NULL")).collect();
            statement.sql += &format!("{any} AND ({});", lacks.join(" OR "));
        }
        let companions = key.iter().filter_map(|(_, companion)| companion.as_ref());
        let differ: Vec<String> = companions.map(|value| format!("MIN({value}) <> MAX({value})")).collect();
        if !differ.is_empty() {
            let columns: Vec<&str> = key.iter().map(|(column, _)| column.as_str()).collect();
            statement.sql += &format!("{any} GROUP BY {} HAVING {};", columns.join(", "), differ.join(" OR "));
        }
        Ok(!statement.sql.is_empty() && server.first_row(statement).await?.is_some())
    }
}

/// The expression for a change's commit time, and the join that the expression needs.
fn commit_time(instance: &CaptureInstance) -> (&'static str, &'static str) {
    match instance.may_join_times {
        true => ("m.tran_end_time", " LEFT JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = t.[__$start_lsn]"),
        false => ("sys.fn_cdc_map_lsn_to_time(t.[__$start_lsn])", ""),
    }
}
