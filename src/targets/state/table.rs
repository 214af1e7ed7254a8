//! The state of one target table: its position in Kafka, its columns, and the work that is under way.
//!
//! This is a stored format. A field keeps its JSON name for good, and a new field needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    column::{ActualColumn, ActualColumns, TargetColumn},
    sentinels::Sentinels,
    tenants::TenantsState,
    unique_index::UniqueIndex,
};
use crate::{
    config::{ByColumn, Write},
    model::{
        Column, Engine, Error, Result, Shape, SqlType, StreamName, TableName, TargetType,
        continuity::SinkContinuity,
        control::{ControlEvent, ControlKind},
        cursor::Mode,
        format_for,
        identifier::same_name,
        read_stored,
        rejected::RejectedRows,
    },
    targets::{names, spec::TargetSpec},
};

/// A new stream numbers its events from the start. The `seq`s in a history are then lowered by this much, so that the
/// stored versions sort before the new ones.
pub const EARLIER_STREAM: i64 = 1 << 48;
/// The metadata columns that stand in for a key when a table without one is merged.
pub const COPY_COLUMNS: [(&str, SqlType); 2] = [(names::ROW_HASH, SqlType::Binary(16)), (names::COPY, SqlType::BigInt)];
/// The type of [`names::COMMITTED_AT`].
pub const COMMIT_TIME: SqlType = SqlType::DateTimeOffset(7);
/// The column id of a staged column that the sink computes. No source column has this id.
pub const OWN_COLUMN_ID: i32 = 0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    pub format: i32,
    pub pipeline: String,
    pub sink: String,
    pub table: TableName,
    pub target: TableName,
    #[serde(default)]
    pub engine: Engine,
    /// The description of the target. It is not stored: [`TableState::initial`] and [`TableState::from_json`] set it.
    /// Read it with [`TableState::spec`].
    #[serde(skip)]
    pub spec: Option<&'static TargetSpec>,
    pub write: Write,
    pub mode: Mode,
    /// The target table has existed. If it is missing from then on, its rows are lost, so it is not silently created
    /// again.
    pub created: bool,
    pub topic: String,
    pub stream: i64,
    pub epoch: i32,
    /// For each partition, the next offset to load.
    pub offsets: Vec<i64>,
    /// The source table as of `epoch`.
    pub shape: Shape,
    pub columns: Vec<TargetColumn>,
    /// The table's `rename`, which the names in `columns` follow.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub renames: ByColumn,
    /// The `seq` at which the table's key last changed. Rows with a lower one were written under another key, and must
    /// not be matched.
    pub key_since: Option<i64>,
    /// The first `seq` of a snapshot that has not ended.
    pub snapshot_from: Option<i64>,
    /// Under `replace`, the work table in which the current refresh is built.
    pub refresh_table: Option<String>,
    /// The epoch of the last reload that the table has skipped ahead to. It never skips to the same one twice, since
    /// that would not help.
    pub skipped_to: Option<i32>,
    pub dead_letters: u64,
    /// Under `insert`, the number of events that were not applied because their key already had a different row.
    #[serde(default)]
    pub conflicts: u64,
    /// The rows whose latest event could not be loaded.
    #[serde(default, skip_serializing_if = "RejectedRows::is_empty")]
    pub rejected: RejectedRows,
    /// The offset of the last `erase` command that has been carried out, and the time of the latest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erased_through: Option<(i64, i64)>,
    /// Set while the first snapshot is being copied into a target that began empty.
    #[serde(default)]
    pub first_load: Option<FirstLoad>,
    /// The first `seq` of the latest snapshot. It is kept under `history`, and for a merged table with no key.
    #[serde(default)]
    pub last_snapshot: Option<i64>,
    /// For a table that a replay builds: other targets of the same source table have passed the schema changes up to
    /// this epoch, so this table does not wait for an operator at those changes.
    #[serde(default)]
    pub settled_through: i32,
    /// The epoch from which a replay began to build this table.
    #[serde(default)]
    pub began_at: i32,
    /// The table had rows when it was adopted, and Kafka has no events for them.
    #[serde(default)]
    pub has_adopted_rows: bool,
    /// Something other than the sink created the table. The first release did not record this.
    #[serde(default)]
    pub is_adopted: bool,
    /// Under `merge`, the table has [`names::COMMITTED_AT`]. An older or an adopted table lacks it until the sink has
    /// added it, and so does a table with no room for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_commit_times: bool,
    /// The target's unique indexes in which the rows of two keys can collide.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unique: Vec<UniqueIndex>,
    /// See [`TableState::note_checked`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked_definition: Option<String>,
    #[serde(default, rename = "witness")]
    pub sentinels: Sentinels,
    #[serde(default)]
    pub continuity: SinkContinuity,
    /// Set if many databases share the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenants: Option<TenantsState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FirstLoad {
    /// Only snapshot rows have arrived so far, so batches are copied and not merged.
    pub is_copying: bool,
    /// The work table in which batches wait for a MERGE.
    #[serde(rename = "parking")]
    pub deferred_table: Option<String>,
    /// Whether that table has batches in it.
    #[serde(rename = "has_parked")]
    pub has_deferred: bool,
}

/// A state as its row in the state table has it.
#[derive(Clone, Debug)]
pub struct Stored {
    pub owner: String,
    /// Counts the commits. Each commit requires the version that it read, and stores the next.
    pub version: i64,
    /// The table that has the row: one of [`names::state_tables`].
    pub state_table: String,
    pub state: TableState,
}

/// The stored states, by target table.
pub type States = BTreeMap<TableName, Stored>;

impl TableState {
    /// The state of a table that is about to be built from the control event `start` on.
    pub fn initial(
        spec: &'static TargetSpec,
        pipeline: &str,
        sink: &str,
        target: TableName,
        write: Write,
        start: &ControlEvent,
    ) -> Self {
        let copies = spec.capabilities.copies_first_load && write.follows_deletes();
        let mut state = Self {
            format: format_for(start.shared.is_some()),
            pipeline: pipeline.to_owned(),
            sink: sink.to_owned(),
            engine: spec.engine,
            spec: Some(spec),
            conflicts: 0,
            rejected: RejectedRows::default(),
            erased_through: None,
            table: start.table.clone(),
            target,
            write,
            mode: start.mode,
            refresh_table: None,
            created: false,
            topic: start.topic.clone(),
            stream: start.stream,
            epoch: start.epoch - 1,
            offsets: start.ends.clone(),
            shape: Shape::clone(&start.shape),
            columns: TargetColumn::for_new_table(spec, &start.shape.columns),
            renames: ByColumn::new(),
            key_since: None,
            snapshot_from: None,
            skipped_to: None,
            dead_letters: 0,
            first_load: (copies && start.kind == ControlKind::SnapshotStart).then_some(FirstLoad {
                is_copying: true,
                deferred_table: None,
                has_deferred: false,
            }),
            last_snapshot: None,
            settled_through: 0,
            began_at: 0,
            has_adopted_rows: false,
            is_adopted: false,
            has_commit_times: write == Write::Merge,
            unique: Vec::new(),
            checked_definition: None,
            sentinels: Sentinels::of_new_table(),
            continuity: SinkContinuity::default(),
            tenants: start.shared.as_ref().map(|_| TenantsState::default()),
        };
        let own = state.metadata_columns().into_iter().map(|(_, target_type)| target_type);
        let types: Vec<TargetType> = state.columns.iter().map(|column| column.target_type).chain(own).collect();
        state.has_commit_times &= (spec.types.fit_in_row)(&types);
        state
    }

    /// The same state with other names for its columns. It is for a table that has yet to be created or adopted.
    pub fn with_renames(mut self, renames: &ByColumn) -> Self {
        self.renames.clone_from(renames);
        // A column that keeps its name must not take one that `rename` gives to another.
        let mut order: Vec<usize> = (0..self.columns.len()).collect();
        order.sort_by_key(|index| self.rename_of(&self.shape.columns[*index]).is_none());
        let mut taken: Vec<String> = Vec::new();
        for index in order {
            self.columns[index].name = self.name_for(&self.shape.columns[index], taken.iter().map(String::as_str));
            taken.push(self.columns[index].name.clone());
        }
        self
    }

    pub fn rename_of(&self, source: &Column) -> Option<&String> {
        self.renames.iter().find(|(name, _)| same_name(name, &source.name)).map(|(_, new)| new)
    }

    /// The target's name for a source column. It avoids the names in `taken`.
    pub fn name_for<'a>(&self, source: &Column, taken: impl Iterator<Item = &'a str> + Clone) -> String {
        let name = self.rename_of(source).unwrap_or(&source.name).clone();
        self.spec().names.column(&Column { name, ..source.clone() }, taken)
    }

    /// Reads a state from the state table of a target of this kind. `what` names the state in errors.
    pub fn from_json(spec: &'static TargetSpec, what: &str, json: &str) -> Result<Self> {
        Ok(Self { spec: Some(spec), ..read_stored(what, json.as_bytes())? })
    }

    pub fn spec(&self) -> &'static TargetSpec {
        self.spec.expect("a state comes from `initial` or `from_json`")
    }

    pub fn column_for(&self, column_id: i32) -> Option<&TargetColumn> {
        self.columns.iter().find(|column| column.column_id == Some(column_id))
    }

    /// The source columns that events carry and that the target has, each with its target column.
    pub fn loaded(&self) -> impl Iterator<Item = (&Column, &TargetColumn)> {
        self.shape.captured().filter_map(|column| Some((column, self.column_for(column.id)?)))
    }

    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.shape.key.iter().filter_map(|id| Some(self.column_for(*id)?.name.as_str()))
    }

    /// Whether the table is merged without a key. Equal rows cannot be told apart then, so the target keeps the right
    /// number of copies of each.
    pub fn counts_copies(&self) -> bool {
        self.write == Write::Merge && self.shape.key.is_empty()
    }

    /// The columns by which a batch's rows are matched with the target's, in the order in which they are staged.
    pub fn matched_columns(&self) -> Vec<TargetColumn> {
        if self.counts_copies() {
            let [(hash, sql_type), _] = COPY_COLUMNS;
            return vec![TargetColumn::new(OWN_COLUMN_ID, hash.to_owned(), self.spec().type_for(sql_type))];
        }
        let key = self.loaded().filter(|(source, _)| self.shape.key.contains(&source.id));
        key.map(|(_, target)| target.clone()).collect()
    }

    /// The `seq` from which later changes may correct snapshot rows. Only under CDC can a snapshot row be ahead of the
    /// stream.
    pub fn corrects_since(&self) -> Option<i64> {
        // In a shared table each database has its own, which the statements take from `reloading`.
        self.last_snapshot.or(self.tenants.as_ref().map(|_| 0)).filter(|_| self.mode.is_cdc())
    }

    /// The first `seq` of each database's reload that is under way, if the statements that apply a batch depend on it.
    /// A batch must then end wherever a reload starts or ends.
    pub fn reloads_in_statements(&self) -> Option<&BTreeMap<String, i64>> {
        let matters = self.write == Write::History || self.counts_copies() || !self.unique.is_empty();
        self.tenants.as_ref().filter(|_| matters).map(|tenants| &tenants.reloading)
    }

    /// An error if the table goes on although it lacks something: the events of one of many databases, or some rows.
    pub fn loss(&self) -> Option<Error> {
        let Some(database) = self.tenants.as_ref().and_then(|tenants| tenants.lost.first()) else {
            return self.rejected.error(&self.table).map(|error| error.at(&self.table));
        };
        Some(Error::table(format!(
            "{} lacks events of {database}, which expired while they waited for the rest of their transaction or \
             group. To reload its rows, {}",
            self.table,
            StreamName { table: &self.table, database: Some(database) }.reload_remedy()
        )))
    }

    /// How much of the table's `error_allowance` is taken.
    pub fn errors(&self) -> u64 {
        self.dead_letters + self.conflicts + self.rejected.rows().len() as u64
    }

    /// The name for a work table. It includes the stream and the epoch, so a sink that has been fenced cannot touch the
    /// work table of a later snapshot.
    pub fn work_table_name(&self, purpose: &str, epoch: i32) -> String {
        format!("{purpose}_{}_{}_{epoch}", self.target.suffix().to_uppercase(), self.stream)
    }

    /// The work tables that this table is using now.
    pub fn work_tables(&self) -> impl Iterator<Item = &String> {
        self.first_load.iter().flat_map(|first| &first.deferred_table).chain(&self.refresh_table)
    }

    /// Says who loads the target, for a message to someone else who wants it.
    pub fn describe_owner(&self) -> String {
        format!("{} belongs to {} of the pipeline `{}`, sink `{}`", self.target, self.table, self.pipeline, self.sink)
    }

    /// The columns that the sink adds to the source's, which depend on the write mode.
    pub fn metadata_columns(&self) -> Vec<(&'static str, TargetType)> {
        let (flag, seq, time, op) =
            (SqlType::Bit, SqlType::BigInt, SqlType::DateTimeOffset(7), SqlType::VarChar(Some(1)));
        let mut columns = vec![(names::DELETED, flag), (names::SEQ, seq), (names::SYNCED_AT, time)];
        match self.write {
            Write::Append => columns.extend([(names::OP, op), (names::COMMITTED_AT, COMMIT_TIME)]),
            Write::History => columns.extend([
                (names::VALID_FROM, time),
                (names::VALID_TO, time),
                (names::CURRENT, flag),
                (names::OP, op),
                (names::FIRST_SEQ, seq),
            ]),
            Write::Merge => {
                columns.extend(self.has_commit_times.then_some((names::COMMITTED_AT, COMMIT_TIME)));
                columns.extend(COPY_COLUMNS.into_iter().filter(|_| self.counts_copies()));
            }
            Write::Replace | Write::Insert => {}
        }
        columns.into_iter().map(|(name, sql_type)| (name, self.spec().type_for(sql_type))).collect()
    }

    /// The source's columns as the server would describe them if nobody else has altered the table.
    pub fn expected_columns(&self) -> ActualColumns {
        let actual = |column: &TargetColumn| ActualColumn {
            attributes: column.attributes.clone(),
            ..ActualColumn::created_as(self.spec(), column.target_type)
        };
        self.columns.iter().map(|column| (column.name.clone(), actual(column))).collect()
    }

    /// Updates the state's columns with what someone has done to the table by hand: widened a type, or added a column
    /// that had been skipped. Returns the names of the columns that are loaded from now on.
    pub fn reconcile_columns(&mut self, actual: &ActualColumns) -> Vec<String> {
        let (spec, mut adopted) = (self.spec(), Vec::new());
        let find = |name: &str| {
            let in_other_case = || actual.iter().find(|(other, _)| spec.names.ignores_case && names::same(other, name));
            actual.get_key_value(name).or_else(in_other_case)
        };
        self.columns.retain(|column| !find(&column.name).is_some_and(|(_, found)| found.is_generated));
        for source in &self.shape.columns {
            let default_type = spec.type_for(source.sql_type);
            if self.column_for(source.id).is_none() {
                let name = self.name_for(source, self.columns.iter().map(|other| other.name.as_str()));
                if find(&name).is_some_and(|(_, found)| found.holds(default_type) && !found.is_generated) {
                    self.columns.push(TargetColumn::new(source.id, name.clone(), default_type));
                    adopted.push(name);
                }
            }
            let Some(column) = self.columns.iter_mut().find(|column| column.column_id == Some(source.id)) else {
                continue;
            };
            let Some((name, found)) = find(&column.name) else { continue };
            (column.name, column.attributes) = (name.clone(), found.attributes.clone());
            if found.holds(column.target_type) || found.holds(default_type) {
                column.target_type = found.target_type.unwrap_or(column.target_type);
            }
        }
        adopted
    }
}

/// Formats offsets as `replay --from` takes them.
pub fn offsets_text(offsets: &[i64]) -> String {
    let pairs = offsets.iter().enumerate().map(|(partition, offset)| format!("{partition}:{offset}"));
    pairs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::targets::sqlserver::SPEC;

    const STORED: &str = concat!(
        r#"{"format":1,"pipeline":"shop","sink":"default","table":{"schema":"dbo","name":"Item"},"#,
        r#""target":{"schema":"dbo","name":"Item"},"engine":"sql_server","write":"merge","mode":"cdc","created":true,"#,
        r#""topic":"shop.dbo.Item","stream":7,"epoch":2,"offsets":[10],"shape":{"object_id":1,"columns":[],"key":[]},"#,
        r#""columns":[{"column_id":1,"name":"Id","type":{"sql_server":"int"},"#,
        r#""traits":{"collation":null,"is_identity":true}}],"key_since":null,"snapshot_from":null,"refresh_table":null,"#,
        r#""skipped_to":null,"dead_letters":0,"conflicts":0,"#,
        r#""first_load":{"is_copying":false,"parking":"PARKED_1","has_parked":true},"last_snapshot":null,"#,
        r#""settled_through":0,"began_at":0,"has_adopted_rows":false,"is_adopted":false,"#,
        r#""unique":[{"name":"u","parts":[{"value":"[Id]","nullable":false}],"filter":null,"ignores_duplicates":false}],"#,
        r#""witness":{"written":[{"seq":9,"key":["4"]}],"deleted":[],"swept_below":null,"highest":9,"is_highest":true,"#,
        r#""is_void":true},"continuity":CONTINUITY}"#,
    );

    #[test]
    fn a_stored_state_is_written_back_byte_for_byte() {
        let stored = STORED.replace("CONTINUITY", &serde_json::to_string(&SinkContinuity::default()).unwrap());
        let state = TableState::from_json(&SPEC, "the state", &stored).unwrap();
        assert_eq!(serde_json::to_string(&state).unwrap(), stored);
    }
}
