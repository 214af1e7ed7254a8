//! One table as `verify` sees it: which columns are compared, how its keys are looked up, and how its target is read.
//!
//! The compared columns are those that the sink loads. They must still have the same types in the source.

use std::sync::Arc;

use super::context::Context;
use crate::{
    config::{TableOptions, Write},
    model::{
        Column, Error, LogicalType, Parameter, Result, SCALE_KEPT_AS_TEXT, Shape, SqlType, StreamName, TableName,
        Value,
        canonical::{CanonicalRow, Form, cells},
        checkpoint::Checkpoint,
        union,
    },
    source::{preflight, selection},
    sqlserver::{
        catalog::{self, LiveTable, query},
        keyset::Keyset,
    },
    targets::{
        key_sample::KeySample,
        reading::{LiveRows, Reading, Which},
        state::{TableState, TargetColumn},
    },
};

pub struct ComparedTable {
    pub context: Arc<Context>,
    pub options: TableOptions,
    /// The sink's state when the comparison began.
    pub state: TableState,
    /// The shape in which this database publishes the table. It is the state's, unless many databases share that.
    pub shape: Shape,
    /// The table as SQL Server's catalog describes it.
    pub live: LiveTable,
    /// The compared columns, key columns first. `forms` and `target_columns` are in the same order.
    pub columns: Vec<Column>,
    pub forms: Vec<Form>,
    target_columns: Vec<TargetColumn>,
    /// The id and the type that each has in the events.
    pub published: Vec<(i32, SqlType)>,
}

/// How `--sample` picks rows.
pub enum Sample {
    /// Both servers apply the same arithmetic to an integer key, and so pick the same rows. If they ever disagreed,
    /// the unmatched keys would only be rechecked.
    Shared(KeySample),
    /// Each server picks this fraction of its rows at random. Nearly every picked key is then looked up on the other
    /// side.
    Independent(f64),
}

impl Sample {
    pub fn of_target(&self) -> Which<'_> {
        match self {
            Sample::Shared(sample) => Which::KeySample(sample),
            Sample::Independent(fraction) => Which::Sample(*fraction),
        }
    }
}

impl ComparedTable {
    /// `own` is the database's checkpoint, if the table is shared.
    pub async fn new(
        context: Arc<Context>,
        options: TableOptions,
        mut state: TableState,
        own: Option<Checkpoint>,
    ) -> Result<ComparedTable> {
        state.mode = own.as_ref().map_or(state.mode, |own| own.mode);
        let shape = own.map_or_else(|| state.shape.clone(), |own| own.shape);
        let entry = match options.query {
            Some(_) => Some(query::entry(&state.table)),
            None => {
                let found = catalog::locate(&context.server, &state.table, shape.object_id).await?;
                found.into_iter().max_by_key(|entry| entry.object_id == shape.object_id)
            }
        };
        let entry =
            entry.ok_or_else(|| Error::table("SQL Server has no such table, or the login has no permission on it"))?;
        let live = preflight::describe(&context.server, entry, &options).await?;

        let in_source = |(published, target)| Some((own_column(&shape, &state.shape, published)?, published, target));
        let mut loaded: Vec<(&Column, &Column, &TargetColumn)> = state.loaded().filter_map(in_source).collect();
        let key = &state.shape.key;
        loaded.sort_by_key(|(_, published, _)| key.iter().position(|id| *id == published.id).unwrap_or(usize::MAX));
        let key_is_loaded =
            loaded.iter().filter(|(_, published, _)| key.contains(&published.id)).count() == shape.key.len();
        if live.entry.object_id != shape.object_id
            || !key_is_loaded
            || loaded.iter().any(|(column, ..)| live.source_of(column).is_none())
        {
            return Err(Error::drift(
                "a schema change has not reached the target. Let the pipeline run. For the changes to settle, see `tailrace ddl list`",
            ));
        }
        if context.config.hash_key.is_none() && loaded.iter().any(|(column, ..)| column.hashed_from.is_some()) {
            return Err(Error::table("it has hashed columns. Set hash_key under [source]"));
        }
        let forms = loaded.iter().map(|(_, published, _)| Form::of(published.sql_type)).collect();
        let published = loaded.iter().map(|(_, published, _)| (published.id, published.sql_type)).collect();
        let (columns, target_columns) =
            loaded.into_iter().map(|(source, _, target)| (source.clone(), target.clone())).unzip();
        Ok(ComparedTable { context, options, state, shape, live, columns, forms, target_columns, published })
    }

    pub fn name(&self) -> &TableName {
        &self.state.table
    }

    pub fn stream_name(&self) -> StreamName<'_> {
        StreamName { table: self.name(), database: self.context.database.as_deref() }
    }

    pub fn key(&self) -> &[Column] {
        &self.columns[..self.shape.key.len()]
    }

    /// The key's columns in the source, if rows can be looked up there by the values that the target holds. They
    /// cannot if the table has no key, or if a key column is hashed.
    pub fn lookup_keyset(&self) -> Option<Keyset> {
        let is_plain = !self.key().is_empty() && self.key().iter().all(|column| column.hashed_from.is_none());
        selection::key_of(&self.live, &self.shape, &self.options).filter(|_| is_plain)
    }

    /// A canonical key as query parameters. `None` if no row of the source can have that key, as when it holds NULL.
    pub fn key_parameters(&self, key: &[u8]) -> Option<Vec<Parameter>> {
        let parameter = |(text, form): (Option<&str>, &Form)| match form {
            Form::Hex => hex::decode(text?).ok().map(Parameter::Bytes),
            Form::Float => text?
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite())
                .map(|number| Parameter::Float(number.to_bits())),
            _ => text.map(Parameter::from),
        };
        cells(key).zip(&self.forms).map(parameter).collect()
    }

    /// Whether the target can be searched by canonical key. It cannot if it stores a numeric or time key as text,
    /// because that text need not be in canonical form. The same goes for a decimal with [`SCALE_KEPT_AS_TEXT`].
    pub fn target_finds_by_key(&self) -> bool {
        let mut key = self.forms.iter().zip(&self.target_columns).take(self.key().len());
        !self.key().is_empty()
            && key.all(|(form, column)| {
                *form == Form::Text
                    || !matches!(
                        column.target_type.logical(),
                        LogicalType::Text | LogicalType::Decimal(_, SCALE_KEPT_AS_TEXT)
                    )
            })
    }

    pub fn sample(&self, fraction: f64) -> Sample {
        let is_integer =
            |column: &Column| matches!(column.sql_type.logical(), LogicalType::Integer | LogicalType::Decimal(38, 0));
        match self.target_finds_by_key() && self.key().iter().all(is_integer) {
            true => Sample::Shared(KeySample::new(fraction, self.key().len())),
            false => Sample::Independent(fraction),
        }
    }

    /// The columns that the pipeline file selects but the sink does not load.
    pub fn left_out(&self) -> Vec<&str> {
        let wanted = self.live.columns.iter().filter(|column| selection::is_wanted(column, &self.options));
        let lacking = wanted.filter(|live| self.columns.iter().all(|column| column.id != live.id));
        lacking.map(|column| column.name.as_str()).collect()
    }

    /// Fills `row` from `values`, which are in the order of `columns`.
    pub fn canonicalize<'a>(&self, values: impl IntoIterator<Item = Value<'a>>, row: &mut CanonicalRow) {
        row.clear();
        let columns = self.forms.iter().zip(&self.published).zip(values);
        match self.context.database {
            Some(_) => {
                columns.for_each(|((form, (_, sql_type)), value)| row.push(*form, union::widen(value, *sql_type)))
            }
            None => columns.for_each(|((form, _), value)| row.push(*form, value)),
        }
        row.finish(self.key().len());
    }

    /// Describes which of the target's rows stand for rows that exist in the source.
    async fn live_rows(&self, reading: &mut Reading<'_>) -> Result<LiveRows<'_>> {
        let swept_below = match self.state.write {
            Write::Append => self.context.last_sweep(&reading.state(&self.state.target).await?).await?,
            _ => 0,
        };
        Ok(LiveRows {
            state: &self.state,
            columns: &self.target_columns,
            swept_below,
            database: self.context.database.as_deref(),
        })
    }

    pub async fn count_target(&self, reading: &mut Reading<'_>) -> Result<u64> {
        let live = self.live_rows(reading).await?;
        reading.count(&live).await
    }

    pub async fn read_target(
        &self,
        reading: &mut Reading<'_>,
        which: Which<'_>,
        mut each: impl FnMut(&CanonicalRow) + Send,
    ) -> Result<()> {
        let (live, mut row) = (self.live_rows(reading).await?, CanonicalRow::default());
        let canonicalize = |values: &[Value<'_>]| {
            self.canonicalize(values.iter().copied(), &mut row);
            each(&row);
        };
        reading.rows(&live, which, canonicalize).await
    }
}

/// The column of one database's shape, `own`, that fills the column `published` of the stream's `shape`.
fn own_column<'a>(own: &'a Shape, shape: &Shape, published: &Column) -> Option<&'a Column> {
    match shape.is_shared() {
        true => own.captured().nth(union::source_of(own, shape, published.id)?),
        false => own.column(published.id),
    }
}
