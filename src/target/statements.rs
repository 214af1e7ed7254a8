//! The text of every statement that the sink sends. Names and values go through the two quoting
//! functions and nowhere else.

use super::{
    batch::Staged,
    names::{self, COMMITTED_AT, DELETED, OP, SEQ, SYNCED_AT},
    state::{Stored, TableState},
};
use crate::{
    config::{Deletes, Write},
    model::{TableName, TargetType, cursor::Mode},
    snowflake::{quote_name, quote_text},
};

const BATCH: &str = "\"BATCH\"";
const NOW: &str = "CURRENT_TIMESTAMP()";

/// What a control event does to the rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Rows not written since this `seq` no longer exist.
    Sweep(i64),
    /// A new stream counts from the start, so every row must yield to its events.
    ResetSeq {
        key_since: Option<i64>,
    },
    /// A keyless snapshot that began at this `seq` is being read again.
    DropSnapshot(i64),
    /// The rows go, and those of the finished refresh take their place.
    Clear,
    TakeRefresh,
}

#[derive(Clone)]
pub struct Sql {
    database: String,
}

impl Sql {
    /// The database is spelled as in Snowflake's own SQL: folded to upper case unless quoted.
    pub fn new(database: &str) -> Self {
        let quoted = database.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
        Self {
            database: quote_name(&quoted.map_or_else(|| database.to_uppercase(), |name| name.replace("\"\"", "\""))),
        }
    }

    pub fn schema(&self, schema: &str) -> String {
        format!("{}.{}", self.database, quote_name(schema))
    }

    pub fn table(&self, table: &TableName) -> String {
        format!("{}.{}", self.schema(&table.schema), quote_name(&table.name))
    }

    pub fn own(&self, name: &str) -> String {
        self.table(&TableName::new(names::OWN_SCHEMA, name))
    }

    pub fn create_schema(&self, schema: &str) -> String {
        format!("CREATE SCHEMA IF NOT EXISTS {}", self.schema(schema))
    }

    /// An inherited collation could make two keys equal.
    fn create(&self, table: &str, columns: &str) -> String {
        format!("CREATE TABLE IF NOT EXISTS {table} ({columns}) DEFAULT_DDL_COLLATION = ''")
    }

    /// The target, or with the same columns the table where a refresh gathers.
    pub fn create_table(&self, table: &TableName, state: &TableState) -> String {
        let columns =
            state.columns.iter().map(|column| (column.name.as_str(), column.target_type)).chain(state.own_columns());
        self.create(
            &self.table(table),
            &list(columns.map(|(name, target_type)| format!("{} {target_type}", quote_name(name)))),
        )
    }

    pub fn add_column(&self, table: &TableName, name: &str, target_type: TargetType) -> String {
        format!("ALTER TABLE {} ADD COLUMN {} {target_type}", self.table(table), quote_name(name))
    }

    pub fn retype_column(&self, table: &TableName, name: &str, target_type: TargetType) -> String {
        format!("ALTER TABLE {} ALTER COLUMN {} SET DATA TYPE {target_type}", self.table(table), quote_name(name))
    }

    pub fn allow_null(&self, table: &TableName, name: &str) -> String {
        format!("ALTER TABLE {} ALTER COLUMN {} DROP NOT NULL", self.table(table), quote_name(name))
    }

    pub fn rename_column(&self, table: &TableName, from: &str, to: &str) -> String {
        format!("ALTER TABLE {} RENAME COLUMN {} TO {}", self.table(table), quote_name(from), quote_name(to))
    }

    pub fn create_states(&self) -> String {
        self.create(
            &self.own("STATE"),
            "TARGET VARCHAR, OWNER VARCHAR, VERSION NUMBER(38,0), STATE VARCHAR, UPDATED_AT TIMESTAMP_TZ(9)",
        )
    }

    pub fn read_states(&self) -> String {
        format!("SELECT TARGET, OWNER, VERSION, STATE FROM {}", self.own("STATE"))
    }

    pub fn claim(&self, owner: &str, targets: &[TableName]) -> String {
        let targets = list(targets.iter().map(state_key));
        format!("UPDATE {} SET OWNER = {} WHERE TARGET IN ({targets})", self.own("STATE"), quote_text(owner))
    }

    /// Snowflake enforces no key, but two MERGEs into one table take turns.
    pub fn insert_state(&self, stored: &Stored) -> String {
        format!(
            "MERGE INTO {} AS t USING (SELECT {} AS TARGET) AS s ON t.TARGET = s.TARGET \
             WHEN NOT MATCHED THEN INSERT (TARGET, OWNER, VERSION, STATE, UPDATED_AT) VALUES (s.TARGET, {}, {}, {}, {NOW})",
            self.own("STATE"),
            state_key(&stored.state.target),
            quote_text(&stored.owner),
            stored.version,
            json(&stored.state)
        )
    }

    /// Changes no row unless `stored` is still the latest, and its owner still the owner.
    pub fn swap_state(&self, stored: &Stored, next: &TableState) -> String {
        format!(
            "UPDATE {} SET VERSION = {}, STATE = {}, UPDATED_AT = {NOW} WHERE TARGET = {} AND OWNER = {} AND VERSION = {}",
            self.own("STATE"),
            stored.version + 1,
            json(next),
            state_key(&next.target),
            quote_text(&stored.owner),
            stored.version
        )
    }

    pub fn create_batch(&self, staged: &Staged, write: Write) -> String {
        let columns = file_columns(staged, write).map(|(index, target_type, _)| format!("C{index} {target_type}"));
        format!("CREATE OR REPLACE TEMPORARY TABLE {BATCH} ({}) DEFAULT_DDL_COLLATION = ''", list(columns))
    }

    /// `FILES` makes a missing file an error, and `NULL_IF` keeps the text `\N` a text.
    pub fn copy(&self, staged: &Staged, write: Write, stage: &str, file: &str) -> String {
        let cells = file_columns(staged, write).map(|(index, target_type, is_text)| match target_type {
            TargetType::Binary => format!("TO_BINARY($1:C{index}::VARCHAR, 'HEX')"),
            _ if is_text && target_type != TargetType::Varchar => format!("$1:C{index}::VARCHAR::{target_type}"),
            _ => format!("$1:C{index}::{target_type}"),
        });
        format!(
            "COPY INTO {BATCH} FROM (SELECT {} FROM @{stage}) FILES = ({}) \
             FILE_FORMAT = (TYPE = PARQUET USE_VECTORIZED_SCANNER = TRUE NULL_IF = ()) ON_ERROR = ABORT_STATEMENT PURGE = TRUE",
            list(cells),
            quote_text(file)
        )
    }

    pub fn load(&self, state: &TableState, staged: &Staged, deletes: Deletes) -> String {
        let target =
            state.refresh_table.as_ref().map_or_else(|| self.table(&state.target), |refresh| self.own(refresh));
        let own = |offset: usize| format!("s.C{}", staged.columns.len() + offset);
        let (seq, op, has_values, deleted) = (own(0), own(1), own(2), format!("({} = 'd')", own(1)));
        let values: Vec<(String, String)> = staged
            .columns
            .iter()
            .enumerate()
            .map(|(index, column)| (quote_name(&column.name), format!("s.C{index}")))
            .collect();
        let mut marks = vec![
            (DELETED.to_owned(), deleted.clone()),
            (SEQ.to_owned(), seq.clone()),
            (SYNCED_AT.to_owned(), NOW.to_owned()),
        ];
        if state.write == Write::Append {
            marks.extend([(OP.to_owned(), op), (COMMITTED_AT.to_owned(), own(3))]);
        }
        let all = || values.iter().chain(&marks);
        let (names, sources) =
            (list(all().map(|(name, _)| name.clone())), list(all().map(|(_, source)| source.clone())));
        if state.write != Write::Merge {
            return format!("INSERT INTO {target} ({names}) SELECT {sources} FROM {BATCH} AS s");
        }

        let keys = staged
            .columns
            .iter()
            .zip(&values)
            .filter(|(column, _)| column.in_key)
            .map(|(_, (name, source))| format!("t.{name} = {source}"));
        // Literal bounds let Snowflake skip the partitions that no key of the batch can be in.
        let bounds =
            staged.bounds.iter().map(|(index, low, high)| format!("t.{} BETWEEN {low} AND {high}", values[*index].0));
        let on = keys
            .chain(bounds)
            .chain(state.key_since.map(|since| format!("t.{SEQ} >= {since}")))
            .collect::<Vec<_>>()
            .join(" AND ");
        let set = |(name, source): &(String, String)| format!("{name} = {source}");
        let (newer, set_all) = (format!("WHEN MATCHED AND {seq} >= t.{SEQ}"), list(all().map(set)));
        // Only plain CDC says what a deleted row held, and that it was ever ours to hold.
        let known = if state.mode == Mode::Cdc { String::new() } else { format!(" AND {has_values}") };
        let clauses = match deletes {
            Deletes::Flag => format!(
                "{newer} AND {has_values} THEN UPDATE SET {set_all} {newer} THEN UPDATE SET {} WHEN NOT MATCHED{known}",
                list(marks.iter().map(set))
            ),
            Deletes::Remove => format!(
                "{newer} AND {deleted} THEN DELETE {newer} THEN UPDATE SET {set_all} WHEN NOT MATCHED AND NOT {deleted}"
            ),
        };
        format!(
            "MERGE INTO {target} AS t USING {BATCH} AS s ON {on} {clauses} THEN INSERT ({names}) VALUES ({sources})"
        )
    }

    pub fn effect(&self, state: &TableState, effect: Effect, deletes: Deletes) -> String {
        let target = self.table(&state.target);
        // Rows of an earlier key must stay below `key_since`.
        let stamp = |key_since: Option<i64>, earlier: &str, seq: i64| match key_since {
            Some(since) => format!("CASE WHEN {SEQ} < {since} THEN {earlier} ELSE {seq} END"),
            None => seq.to_string(),
        };
        match effect {
            Effect::Sweep(seq) if deletes == Deletes::Remove => format!("DELETE FROM {target} WHERE {SEQ} < {seq}"),
            Effect::Sweep(seq) => format!(
                "UPDATE {target} SET {DELETED} = TRUE, {SEQ} = {}, {SYNCED_AT} = {NOW} WHERE {SEQ} < {seq} AND NOT {DELETED}",
                stamp(state.key_since, SEQ, seq - 1)
            ),
            Effect::ResetSeq { key_since } => format!("UPDATE {target} SET {SEQ} = {}", stamp(key_since, "-1", 0)),
            Effect::Clear => format!("DELETE FROM {target}"),
            Effect::TakeRefresh => {
                let loaded = state.loaded().map(|(_, column)| column.name.as_str());
                let names = list(loaded.chain(state.own_columns().into_iter().map(|(name, _)| name)).map(quote_name));
                let refresh = self.own(state.refresh_table.as_ref().expect("a refresh is under way"));
                format!("INSERT INTO {target} ({names}) SELECT {names} FROM {refresh}")
            }
            Effect::DropSnapshot(seq) => format!("DELETE FROM {target} WHERE {SEQ} >= {seq} AND {OP} = 'r'"),
        }
    }
}

/// Each column of a staged file: its position, its type, and whether it is staged as text.
fn file_columns(staged: &Staged, write: Write) -> impl Iterator<Item = (usize, TargetType, bool)> {
    let own = [(TargetType::Number(38, 0), false), (TargetType::Varchar, true), (TargetType::Boolean, false)];
    let committed = (write == Write::Append).then_some((TargetType::TimestampTz, true));
    let columns =
        staged.columns.iter().map(|column| (column.target_type, column.is_text())).chain(own).chain(committed);
    columns.enumerate().map(|(index, (target_type, is_text))| (index, target_type, is_text))
}

fn state_key(target: &TableName) -> String {
    quote_text(&target.to_string())
}

fn json(state: &TableState) -> String {
    quote_text(&serde_json::to_string(state).expect("a state is JSON"))
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
