//! Reduces the events of a table with no key to a net change in the number of copies of each row.
//!
//! A row is identified by a hash of its values, and equal rows are copies of one another. For each hash, a batch stages
//! first the removals (one row that clears all stored copies, or one row for each removed copy) and then one row for
//! each added copy. A removal that follows an addition in the same batch cancels it.

use std::collections::HashMap;

use ahash::RandomState;
use ring::digest::{Context, SHA256};

use super::rows::{Entry, Rows, UNDONE};
use crate::{
    format::avro::{
        event::{Event, Op},
        layout::Layout,
    },
    model::{Shape, Value},
};

/// The op of a row that stands for the removal of every copy.
pub const CLEAR: &str = "x";

type Hash = [u8; 16];

/// For each row hash, a stack of the batch's entries with that hash, newest on top.
#[derive(Clone, Default)]
pub(super) struct Copies {
    top: HashMap<Hash, Option<u32>, RandomState>,
    /// For each entry, the index of the entry below it in its stack.
    below: Vec<Option<u32>>,
    /// The ids of the columns that the hash leaves out. Before images lack their values, so a delete could not
    /// reproduce a hash that included them.
    left_out: Vec<i32>,
    /// In a shared table, one database's new column must not change the hashes of the others' rows. So there the hash
    /// covers the id and the value of each column that is not NULL.
    skips_nulls: bool,
}

impl Copies {
    pub fn new(shape: &Shape) -> Copies {
        let left_out = shape.columns.iter().filter(|column| column.source_type().is_legacy_large());
        Copies {
            left_out: left_out.map(|column| column.id).collect(),
            skips_nulls: shape.is_shared(),
            ..Copies::default()
        }
    }

    pub fn emptied(&self) -> Copies {
        Copies { left_out: self.left_out.clone(), skips_nulls: self.skips_nulls, ..Copies::default() }
    }

    /// Applies one event to the stacks. `fields` says which field of the event fills each column.
    /// Returns the bytes added.
    pub fn push(
        &mut self,
        rows: &mut Rows,
        (layout, fields): (&Layout, &[usize]),
        event: &Event<'_>,
        entry: Entry,
    ) -> usize {
        let mut size = 0;
        if let Some(before) = &event.before {
            let hash = row_hash(layout, self, before, &mut rows.scratch);
            let op = if event.op == Op::Delete && event.metadata.commit_lsn.is_none() {
                while self.undo_last(rows, hash, |_| true) {}
                Some(CLEAR)
            } else {
                (!self.undo_last(rows, hash, |last| last.has_values)).then(|| Op::Delete.letter())
            };
            if let Some(op) = op {
                size += self.stack(rows, fields, hash, None, Entry { op, has_values: false, ..entry });
            }
        }
        if let Some(after) = &event.after {
            let hash = row_hash(layout, self, after, &mut rows.scratch);
            size += self.stack(rows, fields, hash, Some(after), entry);
        }
        size
    }

    /// Cancels the newest entry of `hash`. Returns false if there is none, or if `wanted` rejects it.
    fn undo_last(&mut self, rows: &mut Rows, hash: Hash, wanted: impl Fn(&Entry) -> bool) -> bool {
        let Some(top) = self.top.get_mut(&hash) else { return false };
        let Some(last) = top.map(|last| last as usize).filter(|last| wanted(&rows.entries[*last])) else {
            return false;
        };
        (rows.entries[last].op, *top) = (UNDONE, self.below[last]);
        true
    }

    /// Pushes an entry onto the stack of `hash`. A removal has no `row`. Returns the bytes added.
    fn stack(
        &mut self,
        rows: &mut Rows,
        fields: &[usize],
        hash: Hash,
        row: Option<&[Value<'_>]>,
        entry: Entry,
    ) -> usize {
        let values = fields.iter().map(|field| row.map_or(Value::Null, |row| row[*field]));
        self.below.push(self.top.entry(hash).or_default().replace(rows.entries.len() as u32));
        // The `seq` stands in for the copy's number. A MERGE assigns the real number, and a first load, which copies
        // these rows as they are, needs only numbers that differ.
        rows.push(entry, values.chain([Value::Bytes(&hash), Value::Int(entry.seq)]))
    }
}

/// Targets store this hash, so it must stay the same in every release. It uses SHA-256, because anyone who can write
/// rows at the source could make a faster hash collide.
fn row_hash(layout: &Layout, copies: &Copies, row: &[Value<'_>], scratch: &mut String) -> Hash {
    let mut digest = Context::new(&SHA256);
    for (field, value) in layout.fields.iter().zip(row) {
        if copies.left_out.contains(&field.column_id) || copies.skips_nulls && value.is_null() {
            continue;
        }
        if copies.skips_nulls {
            digest.update(&field.column_id.to_le_bytes());
        }
        scratch.clear();
        let bytes = match *value {
            Value::Null => {
                digest.update(&u32::MAX.to_le_bytes());
                continue;
            }
            Value::Text(text) => text.as_bytes(),
            Value::Bytes(bytes) => bytes,
            // Adding 0.0 turns -0.0 into 0.0, so that both hash alike.
            Value::Real(number) => &(f64::from(number) + 0.0).to_le_bytes(),
            Value::Float(number) => &(number + 0.0).to_le_bytes(),
            other => {
                other.write_text(scratch);
                scratch.as_bytes()
            }
        };
        digest.update(&(bytes.len() as u32).to_le_bytes());
        digest.update(bytes);
    }
    *digest.finish().as_ref().first_chunk().expect("a digest has 32 bytes")
}

#[cfg(test)]
mod tests {
    use arrow_array::cast::AsArray;

    use super::{super::tests::event, *};
    use crate::{
        config::Write,
        model::{Column, SqlType, types::TimePrecision},
        targets::{
            batch::{Batch, StagedColumn},
            snowflake::SPEC,
            state::TargetColumn,
        },
    };

    fn layout(types: &[SqlType]) -> Layout {
        let columns = (1..).zip(types).map(|(id, sql_type)| Column::new(id, format!("c{id}"), *sql_type, true));
        Layout::new(&Shape { object_id: 1, columns: columns.collect(), key: Vec::new() }, TimePrecision::Exact)
    }

    fn hashing(left_out: &[i32], skips_nulls: bool) -> Copies {
        Copies { top: HashMap::default(), below: Vec::new(), left_out: left_out.to_vec(), skips_nulls }
    }

    #[test]
    fn in_a_shared_table_a_column_that_is_null_changes_no_hash() {
        let hash = |row: &[Value<'_>]| {
            row_hash(&layout(&vec![SqlType::Int; row.len()]), &hashing(&[], true), row, &mut String::new())
        };
        assert_eq!(hash(&[Value::Int(7)]), hash(&[Value::Int(7), Value::Null]));
        assert_ne!(hash(&[Value::Null, Value::Int(7)]), hash(&[Value::Int(7), Value::Null]));
    }

    #[test]
    fn a_rows_hash_is_the_one_that_targets_have_stored() {
        let layout = layout(&[SqlType::Int, SqlType::NVarChar(None), SqlType::NText, SqlType::Int]);
        let row = [Value::Int(7), Value::Text("é"), Value::Text("left out"), Value::Null];
        assert_eq!(
            hex::encode(row_hash(&layout, &hashing(&[3], false), &row, &mut String::new())),
            "f5ec590415ac06412da32cd692ffd61f"
        );
    }

    #[test]
    fn the_file_leaves_as_many_copies_as_its_events_whatever_was_there() {
        let (layout, mut rng) = (layout(&[SqlType::Int]), fastrand::Rng::with_seed(12));
        let hashes = [0, 1, 2].map(|value| {
            hex::encode(row_hash(&layout, &hashing(&[], false), &[Value::Int(value)], &mut String::new()))
        });
        for _ in 0..500 {
            let own = StagedColumn::of_copies(&SPEC);
            let (source, shape) =
                (Column::new(1, "c1", SqlType::Int, true), Shape { object_id: 1, columns: vec![], key: vec![] });
            let value = StagedColumn::for_source(
                &SPEC,
                &shape,
                &source,
                &TargetColumn::new(1, "C1".into(), SPEC.type_for(SqlType::Int)),
            );
            let mut batch = Batch::of([value].into_iter().chain(own).collect(), Write::Merge);
            let mut stored = [(); 3].map(|()| rng.u32(..3));
            let mut expected = stored;
            for seq in 0..rng.i64(1..20) {
                let (op, clears) = (rng.choice([Op::Create, Op::Update, Op::Delete]).unwrap(), rng.u8(..4) == 0);
                let (old, new) = (rng.usize(..3), rng.usize(..3));
                let mut event = event(op, seq, vec![Value::Int(new as i64)]);
                event.metadata.commit_lsn = (op != Op::Delete || !clears).then_some("1:2:3");
                if op != Op::Create {
                    event.before = Some(vec![Value::Int(old as i64)]);
                    expected[old] = event.metadata.commit_lsn.map_or(0, |_| expected[old].saturating_sub(1));
                }
                match op {
                    Op::Delete => event.after = None,
                    _ => expected[new] += 1,
                }
                batch.push(1, &layout, &event).unwrap();
            }
            let (file, mut added) = (batch.stage().unwrap().records, [0; 3]);
            for (hash, op) in file["C1"].as_string::<i32>().iter().zip(file["OP"].as_string::<i32>()) {
                let row = hashes.iter().position(|known| Some(known.as_str()) == hash).unwrap();
                match op.unwrap() {
                    "c" | "u" => added[row] += 1,
                    _ if added[row] > 0 => panic!("a removal follows an addition"),
                    CLEAR => stored[row] = 0,
                    _ => stored[row] = stored[row].saturating_sub(1),
                }
            }
            assert_eq!([0, 1, 2].map(|row| stored[row] + added[row]), expected);
        }
    }
}
