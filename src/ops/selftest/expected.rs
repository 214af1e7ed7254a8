//! Compares a target with the rows that the self-test knows it wrote.
//!
//! `verify` compares the target with what is read from the source, so it would miss a value that both reads corrupt
//! in the same way. The expected rows here never pass through SQL Server.

use std::collections::{BTreeMap, BTreeSet};

use super::pipeline::target_schema;
use crate::{
    model::{
        Result, TableName, Value,
        canonical::{CanonicalRow, Form, cells},
    },
    sqlserver::selftest::{
        samples::Sample,
        workload::{TestTable, sample_column},
    },
    targets::{
        SessionPool,
        reading::{LiveRows, Reading, Which},
    },
};

/// The rows that every table should hold, by `id`.
pub type Expected = BTreeMap<i32, Row>;

#[derive(Clone, Copy, Default)]
pub struct Row {
    /// The index of this row's value in each sample. A sample with fewer values gives NULL.
    pub value: Option<usize>,
    pub note: Option<i32>,
    /// The value of the column that the schema change adds.
    pub added: Option<i32>,
}

#[derive(Default)]
pub struct Differences {
    /// How many rows the target has.
    pub rows: usize,
    /// A row is missing, extra or doubled, or a column other than a sample's differs.
    pub has_wrong_rows: bool,
    /// The indexes of the samples of which some value arrived changed.
    pub corrupted_samples: BTreeSet<usize>,
}

pub async fn compare(
    pool: &SessionPool,
    table: &TestTable,
    samples: &[Sample],
    expected: &Expected,
) -> Result<Differences> {
    let target = TableName::new(target_schema(&table.name.schema), &table.name.name);
    let mut reading = Reading::open(pool).await?;
    let state = reading.state(&pool.sql.spec().names.table(&target)).await?;
    let (sources, columns): (Vec<_>, Vec<_>) = state.loaded().map(|(source, target)| (source, target.clone())).unzip();
    let forms: Vec<Form> = sources.iter().map(|source| Form::of(source.sql_type)).collect();
    let mut found = Vec::new();
    let live = LiveRows { state: &state, columns: &columns, swept_below: 0, database: None };
    let keep = |row: &[Value<'_>]| {
        found.push(forms.iter().zip(row).map(|(form, value)| canonicalize(*form, *value)).collect::<Vec<_>>())
    };
    reading.rows(&live, Which::All, keep).await?;

    let (mut differences, mut unseen) = (Differences { rows: found.len(), ..Differences::default() }, expected.clone());
    for row in found {
        let Some((id, wanted)) = row[0].as_ref().and_then(|id| unseen.remove_entry(&id.parse().ok()?)) else {
            differences.has_wrong_rows = true;
            continue;
        };
        // A column that never arrived counts as NULL.
        let holds = |name: &str, text: Option<&str>| match sources.iter().position(|source| source.name == name) {
            Some(at) => row[at] == canonicalize(forms[at], text.map_or(Value::Null, Value::Text)),
            None => text.is_none(),
        };
        let twice = (!table.sampled.is_empty()).then_some(id * 2);
        for (name, number) in [("note", wanted.note), ("added", wanted.added), ("twice", twice)] {
            differences.has_wrong_rows |= !holds(name, number.map(|number| number.to_string()).as_deref());
        }
        differences.corrupted_samples.extend(table.sampled.iter().filter(|index| {
            let value = wanted.value.and_then(|value| samples[**index].values.get(value));
            !holds(&sample_column(**index), value.map(|(_, text)| text.as_str()))
        }));
    }
    differences.has_wrong_rows |= !unseen.is_empty();
    Ok(differences)
}

fn canonicalize(form: Form, value: Value<'_>) -> Option<String> {
    let mut canonical = CanonicalRow::default();
    canonical.push(form, value);
    cells(canonical.bytes()).next().flatten().map(str::to_owned)
}
