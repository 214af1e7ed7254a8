//! A state store's entry for one event: the event's key, and a digest of its row.
//!
//! Both are derived from the encoded event, so the store reveals nothing that the event does not.

use twox_hash::XxHash64;

use crate::{
    format::avro::{
        Malformed,
        datum::{Reader, write_bytes, write_long},
        encoding::Encoding,
        event::Image,
        layout::Layout,
    },
    model::{Result, Value, hash::fingerprint, watermark::Encodings},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowStatus {
    Published(u64),
    /// The row existed before a stream with no snapshot began, and was never published. Holds its digest, as
    /// `Published` does.
    Skipped(u64),
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    /// The event's key. For a table with no key, a 128-bit digest of the row.
    pub key: &'a [u8],
    /// The other fields that a delete event needs. If events are keyed by companion columns, these are the key's
    /// original columns. For a published row with no key, they are the whole row.
    pub delete_fields: &'a [u8],
    pub status: RowStatus,
}

/// Which fields of a table's events go into each part of an entry.
pub struct EntryFormat {
    key: Vec<usize>,
    delete_fields: Vec<usize>,
    pub encodings: Encodings,
}

pub fn digest(row: &Image) -> u64 {
    XxHash64::oneshot(0, row.bytes())
}

impl RowStatus {
    pub fn digest(self) -> Option<u64> {
        match self {
            RowStatus::Published(digest) | RowStatus::Skipped(digest) => Some(digest),
            RowStatus::Deleted => None,
        }
    }

    fn write(self, out: &mut Vec<u8>) {
        out.push(match self {
            RowStatus::Published(_) => b'p',
            RowStatus::Skipped(_) => b's',
            RowStatus::Deleted => b'd',
        });
        out.extend(self.digest().into_iter().flat_map(u64::to_le_bytes));
    }
}

impl<'a> Entry<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        write_bytes(self.key, out);
        write_bytes(self.delete_fields, out);
        self.status.write(out);
    }

    /// Iterates over a chunk's entries. Stops silently at damaged bytes, which the hash of all chunks detects.
    pub fn all(chunk: &'a [u8]) -> impl Iterator<Item = Entry<'a>> {
        let mut reader = Reader(chunk);
        std::iter::from_fn(move || {
            let (key, delete_fields, letter) =
                (reader.bytes().ok()?, reader.bytes().ok()?, reader.0.split_off_first()?);
            let mut digest = || reader.0.split_off(..8)?.try_into().ok().map(u64::from_le_bytes);
            let status = match letter {
                b'p' => RowStatus::Published(digest()?),
                b's' => RowStatus::Skipped(digest()?),
                _ => RowStatus::Deleted,
            };
            Some(Entry { key, delete_fields, status })
        })
    }
}

impl EntryFormat {
    pub fn new(layout: &Layout) -> EntryFormat {
        let companions = layout.key.iter().map(|index| layout.fields[*index].column_id).filter(|id| *id < 0);
        let originals = companions.filter_map(|id| layout.fields.iter().position(|field| field.column_id == -id));
        let delete_fields: Vec<usize> =
            if layout.key.is_empty() { (0..layout.fields.len()).collect() } else { originals.collect() };
        let describe = |indexes: &mut dyn Iterator<Item = usize>| {
            let field = |index: usize| match layout.fields[index].encoding {
                // An int can become a long, and a decimal can gain precision, with no change to the encoded bytes.
                Encoding::Int => format!("{:?} ", Encoding::Long),
                Encoding::Decimal(_, scale) => format!("Decimal({scale}) "),
                other => format!("{other:?} "),
            };
            fingerprint(&indexes.map(field).collect::<String>())
        };
        let key = describe(&mut layout.key.iter().chain(&delete_fields).copied());
        let encodings = Encodings { key, row: describe(&mut (0..layout.fields.len())) };
        EntryFormat { key: layout.key.clone(), delete_fields, encodings }
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn write_key(&self, row: &Image, out: &mut Vec<u8>) {
        match self.has_key() {
            true => self.key.iter().for_each(|index| out.extend_from_slice(row.field(*index))),
            false => out.extend([1, 2].into_iter().flat_map(|seed| XxHash64::oneshot(seed, row.bytes()).to_le_bytes())),
        }
    }

    /// Appends the entry for an event. `row` is its after image, or for a delete its before image.
    pub fn note_event(&self, row: &Image, is_delete: bool, out: &mut Vec<u8>) {
        self.note(row, if is_delete { RowStatus::Deleted } else { RowStatus::Published(digest(row)) }, out);
    }

    pub fn note(&self, row: &Image, status: RowStatus, out: &mut Vec<u8>) {
        // Each part is written straight into `out`, and its length is then rotated in front of it. That avoids an
        // allocation for each event.
        let prefixed = |out: &mut Vec<u8>, write: &dyn Fn(&mut Vec<u8>)| {
            let start = out.len();
            write(out);
            let length = out.len() - start;
            write_long(length as i64, out);
            out[start..].rotate_left(length);
        };
        prefixed(out, &|out| self.write_key(row, out));
        let delete_fields =
            if self.has_key() || matches!(status, RowStatus::Published(_)) { &self.delete_fields[..] } else { &[] };
        prefixed(out, &|out| delete_fields.iter().for_each(|index| out.extend_from_slice(row.field(*index))));
        status.write(out);
    }

    /// Rebuilds a delete's before image from an entry: the key alone, or the whole row if the table has no key.
    pub fn fill_key(&self, layout: &Layout, entry: Entry<'_>, image: &mut Image) -> Result<(), Malformed> {
        let mut values = vec![Value::Null; layout.fields.len()];
        for (indexes, bytes) in [(&self.key, entry.key), (&self.delete_fields, entry.delete_fields)] {
            let mut reader = Reader(bytes);
            for index in indexes {
                let field = &layout.fields[*index];
                if field.in_key || reader.is_present()? {
                    values[*index] = reader.value(field.encoding)?;
                }
            }
        }
        image.clear();
        layout.fields.iter().zip(values).try_for_each(|(field, value)| image.push(field, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Column, Shape, SqlType, types::TimePrecision};

    #[test]
    fn entries_give_back_the_key_of_their_event_and_damage_never_panics() {
        let name = Column::new(2, "name", SqlType::NText, false);
        let columns = vec![
            Column::new(1, "v", SqlType::BigInt, true),
            name.clone(),
            Column::new(3, "n", SqlType::BigInt, false),
            name.companion(true),
        ];
        let layout = Layout::new(&Shape { object_id: 1, columns, key: vec![-2, 3] }, TimePrecision::Exact);
        let (fields, mut rng) = (EntryFormat::new(&layout), fastrand::Rng::with_seed(59));
        let image = |values: [Value<'_>; 4]| {
            let mut image = Image::default();
            layout.fields.iter().zip(values).for_each(|(field, value)| image.push(field, value).unwrap());
            image
        };
        let (mut chunk, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..200 {
            let name: String = (0..rng.usize(..300)).map(|_| rng.char(..)).collect();
            let (upper, n) = (name.to_uppercase(), Value::Int(rng.i64(..) >> rng.u32(..64)));
            let row = image([Value::Int(rng.i64(..)), Value::Text(&name), n, Value::Text(&upper)]);
            let status = rng
                .choice([RowStatus::Published(digest(&row)), RowStatus::Skipped(digest(&row)), RowStatus::Deleted])
                .unwrap();
            fields.note(&row, status, &mut chunk);
            expected.push((image([Value::Null, Value::Text(&name), n, Value::Text(&upper)]).bytes().to_vec(), status));
        }

        let (mut key, mut copy) = (Image::default(), Vec::new());
        let read = Entry::all(&chunk).map(|entry| {
            entry.write(&mut copy);
            fields.fill_key(&layout, entry, &mut key).unwrap();
            (key.bytes().to_vec(), entry.status)
        });
        assert_eq!(read.collect::<Vec<_>>(), expected);
        assert_eq!(copy, chunk);
        for _ in 0..200 {
            let damaged = &chunk[rng.usize(..chunk.len())..];
            Entry::all(damaged).for_each(|entry| _ = fields.fill_key(&layout, entry, &mut key));
        }
    }
}
